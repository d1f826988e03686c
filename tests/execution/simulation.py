"""Two workers collect payments while calls fail, processes crash, and news is late or repeated."""

import heapq
import random
from collections import Counter, defaultdict
from functools import partial
from itertools import count

from recoup.domain.decisions import FactBatch, Request
from recoup.ledger import lookups
from recoup.ledger.charge_records import charge_records
from recoup.serving import admin
from recoup.serving.worker.worker import Worker
from tests.execution import auditor, world
from tests.execution.crashes import Crash, fragile_service
from tests.execution.in_memory import connect_in_memory
from tests.execution.shop import Shop, hand_in, kind_of, report_of
from tests.support.records import event
from tests.support.stored import stored_facts

# Time for the last payment's window, the latest webhook and a person's answer.
_AFTERMATH_HOURS = 19 * 24


class Simulation(Shop):
    def __init__(self, url, seed, policy="", over_http=True, crashes=0.02, at_once=8):
        super().__init__(url, policy + world.POLICY, world.LuckyBank)
        self.random, self.crashes, self.at_once = random.Random(seed), crashes, at_once
        self.bank.luck = world.Luck(seed)
        self.agenda, self.order, self.counts = [], count(), Counter()
        self.ended, self.entries, self.busy = {}, {}, set()
        self.by_payment = defaultdict(list)
        for fake in self.fakes.values():
            fake.fault = partial(self._fault, fake.name)
        if not over_http:
            connect_in_memory(self)
        self.desks = [fragile_service(self, partial(self._watch, who)) for who in range(3)]
        self.processors = [self.processor(service) for service in self.desks]
        self.workers = [self._new_worker(who) for who in range(2)]

    def run(self, payments, hours, step, progress=lambda share: None):
        for payment in world.payments_of(self.random, payments, hours):
            self._plan(payment.at, self._bill, payment)
        self._plan(hours / 2, self._outage, "processor_down")
        self._plan(hours / 2 + 48, self._outage, "processor_up")
        while self.service.hours < hours + _AFTERMATH_HOURS or self.agenda:
            self.service.hours += step
            self._news()
            for who in self.random.sample(range(3), 3):
                self._turn(who)
            self._post_webhooks()
            self._person()
            progress(self.service.hours / (hours + _AFTERMATH_HOURS))
        self.processor().catch_up(fully=True)

    def findings(self):
        attempts, _ = stored_facts(self.service)
        with self.service.ledger.reading() as connection:
            incidents = [(one.kind, one.payment_id) for one in lookups.incidents(connection)]
            records = charge_records(connection)
        self.counts.update(f"settled by {one.settled_by}" for one in records)
        self.counts.update(f"route {one.charge.route.kind}" for one in records)
        reached = [one for one in attempts if one.response_code or one.status != "failed"]
        recorded = [(one.payment_id, one.status) for one in reached]
        return [
            *auditor.breaches(self.bank.entries, self.ended),
            *auditor.discrepancies(self.bank.entries, recorded),
            *incidents,
            *(("webhook not processed", one.error) for one in self.unprocessed()),
        ]

    def look_up(self, attempt):
        """What a person finds in the provider's dashboard."""
        since = attempt.confirmed_at.timestamp() - 1
        return next(
            (e for e in self.by_payment[attempt.payment_id] if e.by_recoup and e.at > since), None
        )

    def _plan(self, hours, action, *arguments):
        heapq.heappush(self.agenda, (hours, next(self.order), action, arguments))

    def _late(self):
        return (
            self.service.hours
            + self.random.choices([0, 6, 72], [80, 15, 5])[0] * self.random.random()
        )

    def _fault(self, name, key):
        random = self.bank.luck.random(key)
        fault = random.choice(world.FAULTS[name]) if random.random() < 0.12 else None
        self.counts[f"call {fault or 'unharmed'}"] += 1
        return fault

    def _watch(self, who, step, moment):
        """Between any two transactions another process may run, and at any commit this may die."""
        is_between = moment != "before commit" and not step.startswith("store")
        if is_between and self.random.random() < self.crashes:
            self._turn(self.random.randrange(3))
        if moment != "begin" and self.random.random() < self.crashes:
            self.counts[f"crash in {step}, {moment}"] += 1
            raise Crash

    def _new_worker(self, who):
        catch_up = partial(self.processors[who].catch_up, fully=True)
        return Worker(self.desks[who], self.senders, self.at_once, catch_up)

    def _turn(self, who):
        """0 and 1 are the workers, and 2 is the service. What crashes is started again."""
        if who in self.busy:
            return
        self.counts["turns inside another's"] += bool(self.busy)
        self.busy.add(who)
        while not self._survives(
            self.processors[2].catch_up if who == 2 else self.workers[who].work
        ):
            if who != 2:
                self.workers[who].close()
                self.workers[who] = self._new_worker(who)
        self.busy.remove(who)

    def _survives(self, action, *arguments):
        try:
            action(*arguments)
        except Crash:
            return False
        return True

    def _news(self):
        self.jobs, self.told, self.over = [], [], []
        while self.agenda and self.agenda[0][0] <= self.service.hours:
            _, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)
        errors = [one for one in self.service.handle(self.jobs) if isinstance(one, Exception)]
        assert not errors, errors
        for entry in self.told:
            self._tell(entry)
        for payment in self.over:
            self.ended.setdefault(payment, len(self.bank.entries))

    def _tell(self, entry):
        entry.told = len(self.bank.entries) if entry.told is None else entry.told

    def _bill(self, payment):
        code = self.random.choices(["51", "05", "43"], [80, 15, 5])[0]
        currency = (
            payment.currency.lower() if kind_of(payment.name) == "stripe" else payment.currency
        )
        entry = self.bill(
            payment.name, code, payment.token, f"cus_{payment.token}", currency=currency
        )
        for _ in range(self.random.choice([1, 1, 1, 2])):
            self._plan(self._late(), self._ask, entry)
        if payment.ended_at:
            self._plan(payment.ended_at, self._end, payment.name)

    def _ask(self, entry):
        report = report_of(entry, f"cus_{entry.token}")
        self.jobs.append(Request(payment_id=entry.payment, attempts=[report]))
        self.told.append(entry)

    def _end(self, payment):
        if payment not in self.stripe.invoices:
            kind = self.random.choice(["payment_paid", "payment_closed"])
            self._plan(
                self._late(), self._report, event(self.service.hours, kind, payment_id=payment)
            )
        elif self.stripe.invoices[payment]["status"] == "open":
            self.stripe.end_invoice(payment, self.random.choice(["paid", "void"]))

    def _outage(self, kind):
        self._report(event(self.service.hours, kind, processor="acme"))

    def _report(self, news):
        self.jobs.append(FactBatch(events=[news]))
        self.over.append(news.payment_id)

    def _post_webhooks(self):
        for entry in self.bank.entries[len(self.entries) :]:
            self.entries[entry.reference] = entry
            self.by_payment[entry.payment].append(entry)
        for fake in (self.stripe, self.adyen):
            for webhook in fake.webhooks:
                for _ in range(self.random.choices([1, 2, 3], [85, 10, 5])[0]):
                    self._plan(self._late(), self._deliver, fake, webhook)
            fake.webhooks.clear()
        for fake in self.fakes.values():
            fake.posts.clear()

    def _deliver(self, fake, webhook):
        self.counts["webhooks delivered"] += 1
        if not self._survives(hand_in, self.desks[2], fake.name, fake.call(webhook)):
            return self._plan(self._late(), self._deliver, fake, webhook)
        thing = webhook.get("data", {}).get("object", {})
        if entry := self.entries.get(webhook.get("pspReference") or thing["id"]):
            self._tell(entry)
        elif webhook["type"] in ("invoice.paid", "invoice.voided"):
            self.ended.setdefault(thing["id"], len(self.bank.entries))
        return None

    def _person(self):
        for decision in self.service.list_queue("overdue"):
            entry = self.look_up(self.record(decision.payment_id).charge)
            status = "succeeded" if entry and not entry.code else "failed"
            admin.resolve(
                self.service, decision.payment_id, status, "ada", None, entry and entry.code
            )
