"""Adyen: exports, webhooks and charging."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from recoup.domain.errors import InvalidInputError
from recoup.providers import environment
from recoup.providers.interface import Provider, WebhookTranslator, WebhookVerifier

if TYPE_CHECKING:
    from recoup.providers.charging import Sender


def _verifier() -> WebhookVerifier | None:
    if not (keys := environment.comma_separated("RECOUP_ADYEN_HMAC_KEY")):
        return None
    if not all(re.fullmatch("([0-9a-fA-F]{2})+", key) for key in keys):
        raise InvalidInputError("RECOUP_ADYEN_HMAC_KEY must be hexadecimal, as Adyen shows it")
    from recoup.providers.adyen.verification import AdyenVerifier

    return AdyenVerifier(keys, environment.optional("RECOUP_ADYEN_WEBHOOK_LOGIN"))


def _translator() -> WebhookTranslator:
    from recoup.providers.adyen.events import translate

    return translate


def _sender() -> "Sender":
    from recoup.providers.adyen.charging import AdyenSender

    live_prefix = environment.optional("RECOUP_ADYEN_LIVE_PREFIX")
    if live_prefix and not re.fullmatch(r"[\w-]+", live_prefix, re.ASCII):
        raise InvalidInputError("RECOUP_ADYEN_LIVE_PREFIX must be the prefix alone, not the URL")
    return AdyenSender(
        merchant_account=environment.required("RECOUP_ADYEN_MERCHANT_ACCOUNT"),
        api_key=environment.required("RECOUP_ADYEN_API_KEY"),
        live_prefix=live_prefix,
        url=environment.base_url("RECOUP_ADYEN_API_URL"),
    )


PROVIDER = Provider(
    title="Adyen",
    mapping_file=Path(__file__).with_name("mapping.toml"),
    webhook_verifier=_verifier,
    webhook_translator=_translator,
    sender=_sender,
)
