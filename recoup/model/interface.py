"""What a timing model is, as far as deciding is concerned."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from recoup.policy_gate.gate import Permit


class Plan(NamedTuple):
    """The retries to make, each with its chance if all before it fail. Only the first is binding.

    `features` are the inputs behind the first, and `reasons` say the same in plain words.
    """

    times: Sequence[int]
    probabilities: Sequence[float]
    features: dict[str, float | None]
    reasons: list[str] | None = None


class TimingModel(Protocol):
    @property
    def version(self) -> str: ...

    def plan(self, permits: Sequence[Permit], explain: Sequence[bool]) -> list[Plan | str]:
        """A plan for each permit, or a code such as `thin_cohort` that leaves it to the rules.

        The permits share one history, and each has a soft `bucket`.
        """
        ...
