"""Which of a model's markets, cohorts and issuers a payment belongs to."""

from msgspec import Struct

from recoup.features.retry import locale_of
from recoup.model.habits import FUNDINGS
from recoup.policy_gate.segments import PaymentProfile


class Population(Struct, frozen=True):
    """Market 0 is every country that is not listed. `methods` are those that the model times.

    `issuers` gives a row of dials for "method/issuer". "method/" has the method's other issuers.
    """

    markets: dict[str, int] = {}
    issuers: dict[str, int] = {}
    methods: tuple[str, ...] = ()
    usd_rates: dict[str, float] = {}

    def setting(self, profile: PaymentProfile) -> tuple[int, float, int, int]:
        """A row of SETTING."""
        funding = (profile.funding or "unknown") if profile.method == "card" else "bank"
        market = self.markets.get(profile.country or "", 0)
        issuer = self.issuers.get(issuer_key(profile), self.issuers.get(f"{profile.method}/", 0))
        cohort = market * len(FUNDINGS) + FUNDINGS.index(funding)
        return *locale_of(profile, self.usd_rates), cohort, issuer


def issuer_key(profile: PaymentProfile) -> str:
    return f"{profile.method}/{profile.issuer or ''}"
