"""The child process of the concurrency test. A spawned process must be able to import it."""

from tests.support.records import Billing


def decide_in_lockstep(url, payment_ids, barrier, answers):
    billing = Billing(url)
    for index, payment_id in enumerate(payment_ids):
        barrier.wait(60)
        answers.put((index, billing.ask(payment_id=payment_id).action))
