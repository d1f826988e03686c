"""Asks the merchant's own billing system to charge, by a signed call."""

import hmac
import time
from collections.abc import Callable
from typing import Any

import httpx
import msgspec

from recoup.domain.decisions import Charge, Decision
from recoup.domain.records import Status, Text
from recoup.providers import charging
from recoup.providers.charging import Reply


class Answer(msgspec.Struct):
    status: Status
    provider_reference: Text | None = None
    decline_code: Text | None = None
    response_code: Text | None = None
    advice_code: Text | None = None


def signature(secret: str, seconds: int, body: bytes) -> str:
    digest = hmac.new(secret.encode(), b"%d.%b" % (seconds, body), "sha256").hexdigest()
    return f"t={seconds},v1={digest}"


class BillingSender:
    name, resends_after_silence = "billing", True

    def __init__(
        self,
        url: str,
        secret: str,
        timeout: float = charging.TIMEOUT_SECONDS,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._url, self._secret, self._clock = url, secret, clock
        self._client = httpx.Client(timeout=timeout)

    def takes(self, decision: Decision) -> bool:
        return True

    def send(self, charge: Charge, repeat: bool = False) -> Reply:
        fields = msgspec.structs.asdict(charge)
        body = msgspec.json.encode({name: fields[name] for name in fields if name != "sender"})
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": charge.idempotency_key,
            "Recoup-Signature": signature(self._secret, int(self._clock()), body),
        }
        try:
            response = self._client.post(self._url, content=body, headers=headers)
        except httpx.ConnectTimeout:
            return charging.unsent("communication_error", "could not connect")
        except httpx.HTTPError as error:
            return charging.from_silence(error, resend=True)
        if response.status_code == 409:
            return Reply("conflict", detail="billing knows the key with other parameters")
        if not response.is_success:
            return charging.from_status(response.status_code, resend=True)
        return _of_answer(response.content)


def _of_answer(body: bytes) -> Reply:
    try:
        answer = msgspec.json.decode(body, type=Answer)
    except (msgspec.MsgspecError, UnicodeError) as error:
        return Reply("unknown", detail=f"the answer is unreadable: {error}", resend=True)
    fields: dict[str, Any] = msgspec.structs.asdict(answer)
    return Reply(answer.status, fields)
