"""A merchant with Recoup wired to the three fakes, on a clock that a test moves."""

from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

from recoup.domain.records import Attempt
from recoup.domain.times import SECOND
from recoup.ledger import inbox
from recoup.providers.adyen.charging import AdyenSender
from recoup.providers.adyen.verification import AdyenIntake
from recoup.providers.billing.charging import BillingSender
from recoup.providers.stripe.charging import StripeSender, stripe_client
from recoup.providers.stripe.verification import StripeIntake, invoice_of_intent
from recoup.serving.webhooks.endpoints import Webhooks
from recoup.serving.webhooks.processing import WebhookProcessor
from recoup.serving.worker.worker import Worker
from tests.execution import fake_adyen, fake_billing, fake_stripe
from tests.execution.bank import Bank
from tests.execution.wires import served
from tests.support.records import Billing, at

# A payment's name says where it is billed.
KINDS = {"in_": "stripe", "pi_": "stripe", "own_": "stripe", "ady_": "adyen", "bill_": "billing"}
INTAKES = {
    "stripe": StripeIntake([fake_stripe.SECRET]),
    "adyen": AdyenIntake([fake_adyen.HMAC_KEY]),
}


def report_of(entry, customer):
    """A charge as the merchant's billing system reports it."""
    kind = kind_of(entry.payment)
    return Attempt(
        attempt_id=entry.reference,
        payment_id=entry.payment,
        payment_method_id=entry.token,
        customer_id=customer,
        attempted_at=datetime.fromtimestamp(entry.at, UTC),
        status="failed" if entry.code else "succeeded",
        amount_minor=entry.amount,
        currency=entry.currency,
        network=entry.network,
        country="US",
        response_code=entry.code,
        processor="acme" if kind == "billing" else kind,
    )


def hand_in(service, provider, call, intakes=INTAKES):
    """A webhook, as the service takes it."""
    door = Webhooks(service, intakes, WebhookProcessor(service))
    door.store(door.verified(provider, call))


def kind_of(payment):
    return KINDS[payment[: payment.index("_") + 1]]


class Shop(ExitStack):
    def __init__(self, url, policy="", bank=Bank):
        super().__init__()
        self.url, self.service = url, Billing(url, policy)
        self.callback(self.service.ledger.close)
        self.bank = bank(lambda: self.service.clock() // SECOND)
        self.stripe, self.adyen = fake_stripe.FakeStripe(self.bank), fake_adyen.FakeAdyen(self.bank)
        self.billing = fake_billing.FakeBilling(self.bank)
        self.fakes = {fake.name: fake for fake in (self.stripe, self.adyen, self.billing)}
        self.urls = {name: self.enter_context(served(fake)) for name, fake in self.fakes.items()}
        self.connect()

    def connect(self, timeout=30):
        self.client = stripe_client(fake_stripe.API_KEY, self.urls["stripe"], timeout)
        self.senders = [
            StripeSender(self.client),
            AdyenSender(fake_adyen.API_KEY, fake_adyen.ACCOUNT, None, self.urls["adyen"], timeout),
            BillingSender(self.urls["billing"], fake_billing.SECRET, timeout),
        ]

    def environment(self):
        return {
            "RECOUP_DATABASE_URL": self.url,
            "RECOUP_CHARGE_VIA": "stripe,adyen,billing",
            "RECOUP_STRIPE_API_KEY": fake_stripe.API_KEY,
            "RECOUP_STRIPE_API_URL": self.urls["stripe"],
            "RECOUP_STRIPE_WEBHOOK_SECRET": f"whsec_old,{fake_stripe.SECRET}",
            "RECOUP_ADYEN_API_KEY": fake_adyen.API_KEY,
            "RECOUP_ADYEN_API_URL": self.urls["adyen"],
            "RECOUP_ADYEN_MERCHANT_ACCOUNT": fake_adyen.ACCOUNT,
            "RECOUP_ADYEN_HMAC_KEY": fake_adyen.HMAC_KEY,
            "RECOUP_BILLING_URL": self.urls["billing"],
            "RECOUP_BILLING_SECRET": fake_billing.SECRET,
        }

    def processor(self, service=None, looks_up=True, **options):
        invoice_of = partial(invoice_of_intent, self.client) if looks_up else None
        return WebhookProcessor(service or self.service, invoice_of, **options)

    def worker(self, service=None, at_once=4, senders=None):
        catch_up = partial(self.processor(service).catch_up, fully=True)
        worker = Worker(service or self.service, senders or self.senders, at_once, catch_up)
        self.callback(worker.close)
        return worker

    def fake_of(self, payment):
        return self.fakes[kind_of(payment)]

    def bill(self, payment, code="51", token=None, customer="cus_1", **money):
        usual = "pm_1" if kind_of(payment) == "stripe" else "TOKEN1"
        self.bank.codes.append(code)
        return self.fake_of(payment).bill(payment, token or usual, customer, **money)

    def due(self, payment, **fields):
        """A payment that has failed once, at the time of its retry."""
        report = report_of(self.bill(payment, **fields), fields.get("customer", "cus_1"))
        decision = self.service.ask(report, payment_id=payment)
        self.service.wait_for(decision)
        return decision

    def all_due(self, prefix, count):
        """That many payments on cards of their own, all due now."""
        mark = "pm_" if kind_of(prefix) == "stripe" else f"T{prefix}"
        bills = [self.bill(f"{prefix}{k}", token=f"{mark}{k}") for k in range(count)]
        self.service.hours += 2
        for entry in bills:
            report = report_of(entry, f"cus_{entry.token}")
            self.service.ask(report, payment_id=entry.payment, proposed_at=at(self.service.hours))
        return [entry.payment for entry in bills]

    def work(self, after_hours=0):
        self.service.hours += after_hours
        return self.worker().work()

    def receive(self, fake, *webhooks):
        for webhook in webhooks:
            hand_in(self.service, fake.name, fake.call(webhook))

    def deliver(self, **options):
        for fake in (self.stripe, self.adyen):
            self.receive(fake, *fake.webhooks)
            fake.webhooks.clear()
        self.processor(**options).catch_up()

    def unprocessed(self):
        with self.service.ledger.reading() as connection:
            return inbox.unprocessed(connection)

    def statuses(self, payment):
        return [attempt.status for attempt in self.service.timeline(payment).attempts]

    def incidents(self, payment):
        return [incident.kind for incident in self.service.timeline(payment).incidents]

    def record(self, payment):
        return self.service.timeline(payment).charges[-1]
