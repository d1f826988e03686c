"""The ground truth behind the fake providers: every charge that reached a card."""

import threading
from collections import deque
from dataclasses import dataclass
from itertools import count


@dataclass
class BankEntry:
    """One charge. `reported_at` is the number of entries when Recoup was told of this one."""

    reference: str
    payment: str
    token: str
    network: str
    amount: int
    currency: str
    at: int
    code: str | None
    by_recoup: bool
    index: int
    reported_at: int | None = None


class Bank:
    """Declines with each code in `codes` in turn, and then approves. Times are seconds."""

    def __init__(self, clock):
        self.clock, self.codes, self.entries = clock, deque(), []
        self.lock, self.numbers = threading.RLock(), count(1)

    def answer(self, payment, token):
        return self.codes.popleft() if self.codes else None

    def charge(self, prefix, payment, token, amount, currency, by_recoup):
        with self.lock:
            reference, code = f"{prefix}{next(self.numbers):09d}", self.answer(payment, token)
            network = "mastercard" if "mc" in token else "visa"
            money, index = (amount, currency.upper()), len(self.entries)
            entry = BankEntry(
                reference, payment, token, network, *money, self.clock(), code, by_recoup, index
            )
            self.entries.append(entry)
            return entry

    def by_recoup(self):
        return [entry for entry in self.entries if entry.by_recoup]
