"""The table of arms. One kind of entry serves shadow runs, shares, cohorts and the control."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from recoup.policy_gate.segments import PaymentProfile
from recoup.scheduling.randomisation import uniform_hash

# Any other timing is a model's version.
BUILT_IN_STRATEGIES = ("fixed", "rules", "provider")
COHORT_FIELDS = ("processor", "network", "method", "country", "currency", "issuer", "bucket")
# For each field, the values that a payment's first failure may have. An empty cohort is everyone.
CohortFilter = dict[str, list[str]]


class Arm(Struct, frozen=True):
    """An arm with no share of customers is a shadow: its choice is recorded and never used."""

    name: str
    timing: str
    share: float

    @property
    def shown(self) -> str:
        return f"version {self.timing}" if self.timing.isdigit() else f"{self.timing} timing"


class Criteria(Struct, frozen=True):
    """What a treatment's intervals must show for it to be accepted.

    `min_lift` is in points of failed value, and `max_extra_retries` in retries a failed payment.
    """

    min_lift: float = 0.0
    max_extra_retries: float | None = None

    @property
    def shown(self) -> str:
        lift = f"its lift in net recovery is shown to be over {self.min_lift:g} points"
        most = self.max_extra_retries
        return lift if most is None else f"{lift}, with at most {most:g} more retries a payment"


class AuditStamp(Struct, frozen=True):
    """Who did something, when and why."""

    actor: str
    at: datetime
    reason: str | None = None


class Experiment(Struct, frozen=True, kw_only=True):
    """The first arm is the control. It counts the payments that first fail within `weeks`.

    A hold has no `weeks`: it gives its one arm every payment, old or new, until it is stopped.
    """

    format: Literal[1] = 1
    name: str
    arms: list[Arm]
    cohort: CohortFilter = {}
    weeks: int | None
    criteria: Criteria = Criteria()
    policy_version: str
    policy_digest: str
    policy_timing: str
    routes_digest: str
    started: AuditStamp
    stopped: AuditStamp | None = None

    @property
    def is_pin(self) -> bool:
        return self.weeks is None

    @property
    def closes_at(self) -> datetime | None:
        """When it takes in no more payments."""
        return None if self.weeks is None else self.started.at + timedelta(weeks=self.weeks)

    @property
    def served(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.share]

    @property
    def shadows(self) -> list[Arm]:
        return [arm for arm in self.arms if not arm.share]

    def arm_index(self, customer: str) -> int:
        """The customer's arm, as a place in `arms`. Each experiment draws afresh.

        Results are counted by this draw, so it may never change for a stored experiment.
        """
        left = uniform_hash("arm", self.name, customer)
        for index in range(1, len(self.arms)):
            left -= self.arms[index].share
            if left < 0:
                return index
        return 0

    def includes(self, profile: PaymentProfile, bucket: str | None) -> bool:
        """Whether a payment that first failed like this is in the cohort."""
        return all(
            ((bucket if field == "bucket" else getattr(profile, field)) or "").casefold() in values
            for field, values in self.cohort.items()
        )
