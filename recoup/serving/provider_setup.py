"""Webhooks and the worker, set up from the environment. An SDK is imported only if it is used."""

import ipaddress
import os
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from recoup.domain.errors import InvalidInputError
from recoup.serving.decision_service import DecisionService
from recoup.serving.webhooks.endpoints import Intake, Webhooks
from recoup.serving.webhooks.processing import WebhookProcessor

if TYPE_CHECKING:
    import stripe

    from recoup.providers.charging import Sender
    from recoup.serving.worker.worker import Worker

_LOOK_UP_SECONDS = 10
_SHORTEST_SECRET = 16


def check_webhook_settings() -> None:
    """Raises what `webhooks` would, without loading an SDK."""
    _adyen_keys()
    _starts_retries()
    _url("RECOUP_STRIPE_API_URL")


def webhooks(service: DecisionService) -> Webhooks:
    intakes: dict[str, Intake] = {}
    if secrets := _listed("RECOUP_STRIPE_WEBHOOK_SECRET"):
        from recoup.providers.stripe.verification import StripeIntake

        intakes["stripe"] = StripeIntake(secrets)
    if keys := _adyen_keys():
        from recoup.providers.adyen.verification import AdyenIntake

        intakes["adyen"] = AdyenIntake(keys, _setting("RECOUP_ADYEN_WEBHOOK_LOGIN"))
    return Webhooks(service, intakes, _processor(service))


def senders() -> list["Sender"]:
    """A key alone starts no charging: it may be there for webhooks."""
    makers: dict[str, Callable[[], Sender]] = {
        "stripe": _stripe_sender,
        "adyen": _adyen_sender,
        "billing": _billing_sender,
    }
    named = {name.lower() for name in _listed("RECOUP_CHARGE_VIA")}
    if not named or not named <= makers.keys():
        raise InvalidInputError(
            "the worker charges nothing until RECOUP_CHARGE_VIA lists any of "
            f"{', '.join(makers)}, parted by commas"
        )
    return [make() for name, make in makers.items() if name in named]


def worker(service: DecisionService, through: list["Sender"], at_once: int) -> "Worker":
    from recoup.serving.worker.worker import Worker

    return Worker(service, through, at_once, partial(_processor(service).catch_up, fully=True))


def billing_secret() -> str:
    secret = _needed("RECOUP_BILLING_SECRET")
    if len(secret) < _SHORTEST_SECRET:
        raise InvalidInputError(
            f"RECOUP_BILLING_SECRET needs {_SHORTEST_SECRET} characters or more"
        )
    return secret


def safe_url(name: str, url: str) -> str:
    """Keys and charges never cross a network in the clear."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname or "", parts.port
        is_safe = bool(host) and (
            parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(host))
        )
    except ValueError:
        is_safe = False
    if not is_safe:
        raise InvalidInputError(f"{name} must start with https://, or http:// on this machine")
    return url


def _is_loopback(host: str) -> bool:
    return host == "localhost" or ipaddress.ip_address(host).is_loopback


def _processor(service: DecisionService) -> WebhookProcessor:
    invoice_of = None
    if _setting("RECOUP_STRIPE_API_KEY"):
        from recoup.providers.stripe.verification import invoice_of_intent

        invoice_of = partial(invoice_of_intent, _stripe_client(_LOOK_UP_SECONDS))
    return WebhookProcessor(service, invoice_of, _starts_retries())


def _stripe_client(*timeout: float) -> "stripe.StripeClient":
    from recoup.providers.stripe.charging import stripe_client

    return stripe_client(_needed("RECOUP_STRIPE_API_KEY"), _url("RECOUP_STRIPE_API_URL"), *timeout)


def _stripe_sender() -> "Sender":
    from recoup.providers.stripe.charging import StripeSender

    return StripeSender(_stripe_client())


def _adyen_sender() -> "Sender":
    from recoup.providers.adyen.charging import AdyenSender

    prefix = _setting("RECOUP_ADYEN_LIVE_PREFIX")
    if prefix and not re.fullmatch(r"[\w-]+", prefix, re.ASCII):
        raise InvalidInputError("RECOUP_ADYEN_LIVE_PREFIX is the prefix alone, not the URL")
    account = _needed("RECOUP_ADYEN_MERCHANT_ACCOUNT")
    return AdyenSender(
        _needed("RECOUP_ADYEN_API_KEY"), account, prefix, _url("RECOUP_ADYEN_API_URL")
    )


def _billing_sender() -> "Sender":
    from recoup.providers.billing.charging import BillingSender

    name = "RECOUP_BILLING_URL"
    return BillingSender(safe_url(name, _needed(name)), billing_secret())


def _adyen_keys() -> list[str]:
    keys = _listed("RECOUP_ADYEN_HMAC_KEY")
    if not all(re.fullmatch("([0-9a-fA-F]{2})+", key) for key in keys):
        raise InvalidInputError("RECOUP_ADYEN_HMAC_KEY must be hexadecimal, as Adyen shows it")
    return keys


def _starts_retries() -> bool:
    word = (_setting("RECOUP_WEBHOOKS_START_RETRIES") or "false").lower()
    if word not in ("true", "false", "1", "0"):
        raise InvalidInputError("RECOUP_WEBHOOKS_START_RETRIES must be true or false")
    return word in ("true", "1")


def _url(name: str) -> str | None:
    url = _setting(name)
    return url and safe_url(name, url).rstrip("/")


def _needed(name: str) -> str:
    if value := _setting(name):
        return value
    raise InvalidInputError(f"{name} is not set")


def _listed(name: str) -> list[str]:
    """Several secrets let one be rotated with no pause."""
    return [word.strip() for word in os.environ.get(name, "").split(",") if word.strip()]


def _setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
