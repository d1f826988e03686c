"""Carries the SDKs' calls to the fakes with no socket, which makes a long simulation affordable."""

import json
from urllib.parse import urlsplit

import httpx
import stripe

from recoup.providers.stripe.charging import StripeSender
from tests.execution import fake_stripe
from tests.execution.wires import SilenceError


def _carry(fake, method, url, headers, body, silence):
    parts = urlsplit(url)
    try:
        status, said, answer = fake.handle(
            method.upper(), f"{parts.path}?{parts.query}".rstrip("?"), headers, body
        )
    except SilenceError:
        raise silence("no answer") from None
    return json.dumps(answer), status, said


def connect_in_memory(shop):
    class ToStripe(stripe.HTTPClient):
        name = "memory"

        def request(self, method, url, headers, post_data=None):
            body = (post_data or "").encode()
            return _carry(shop.stripe, method, url, headers, body, stripe.APIConnectionError)

    def to_adyen(method, url, headers, xapikey, **body):
        headers, sent = headers | {"x-api-key": xapikey}, json.dumps(body["json"]).encode()
        text, status, said = _carry(shop.adyen, method, url, headers, sent, TimeoutError)
        return text, body["json"], status, said

    def to_billing(request):
        call = (request.method, str(request.url), request.headers, request.content)
        text, status, _ = _carry(shop.billing, *call, httpx.ReadTimeout)
        return httpx.Response(status, text=text)

    shop.client = stripe.StripeClient(
        fake_stripe.API_KEY,
        base_addresses={"api": shop.urls["stripe"]},
        max_network_retries=0,
        http_client=ToStripe(),
    )
    _, adyen, billing = shop.senders
    adyen._api.client._init_http_client()
    adyen._api.client.http_client.request = to_adyen
    billing._client = httpx.Client(transport=httpx.MockTransport(to_billing))
    shop.senders = [StripeSender(shop.client), adyen, billing]
