"""Assigns each payment to one of a model's markets, cohorts and issuers."""

from msgspec import Struct

from recoup.features.retry import locale_of
from recoup.model.pay_cycle.parameters import FUNDINGS
from recoup.policy_gate.segments import PaymentProfile


class Population(Struct, frozen=True):
    """Maps payment profiles to rows of the parameters. `methods` are those that the model times.

    Market 0 is every country that is not listed. `issuers` maps "method/issuer" to a row of the
    issuer parameters, and "method/" to the row that the method's other issuers share.
    """

    markets: dict[str, int] = {}
    issuers: dict[str, int] = {}
    methods: tuple[str, ...] = ()
    usd_rates: dict[str, float] = {}

    def profile_row(self, profile: PaymentProfile) -> tuple[int, float, int, int]:
        """The profile's PROFILE_ROW."""
        funding = (profile.funding or "unknown") if profile.method == "card" else "bank"
        market = self.markets.get(profile.country or "", 0)
        issuer = self.issuers.get(issuer_key(profile), self.issuers.get(f"{profile.method}/", 0))
        cohort = market * len(FUNDINGS) + FUNDINGS.index(funding)
        return *locale_of(profile, self.usd_rates), cohort, issuer


def issuer_key(profile: PaymentProfile) -> str:
    """The profile's key in `Population.issuers`."""
    return f"{profile.method}/{profile.issuer or ''}"
