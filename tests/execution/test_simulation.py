import pytest

from tests.execution.auditor import breaches
from tests.execution.bank import BankEntry
from tests.execution.simulation import FaultSimulation


def rules_broken(simulation, payments):
    with simulation:
        simulation.run(payments, hours=24, step=8)
        return {rule for rule, _ in simulation.findings()}


def test_faults_cause_no_extra_charge_no_breached_limit_and_no_lost_record(database_url):
    seed = 1 if database_url.startswith("sqlite") else 2
    simulation = FaultSimulation(database_url, seed, crashes=0.04)
    assert rules_broken(simulation, 80) == set(), f"seed {seed}"
    # A run in which nothing went wrong would show nothing.
    happened = " ".join(+simulation.counts)
    for fault in ("crash in _confirm", "crash in _record", "answer lost", "settled by replay"):
        assert fault in happened


def forgetful_provider(simulation):
    simulation.billing.key_seconds = 0
    simulation.billing.fault = lambda key: "answer lost"


def careless_person(simulation):
    simulation.look_up = lambda charge: None
    simulation.billing.fault = lambda key: "answer lost"


@pytest.mark.parametrize(
    ("policy", "flaw", "rule"),
    [
        ("", forgetful_provider, "charged after it was paid"),
        ("", careless_person, "lost record, succeeded"),
        ("networks.visa.max_declines_30d = 20", None, "over the card's limit"),
    ],
)
def test_the_auditor_finds_a_flaw_that_is_put_in(tmp_path, policy, flaw, rule):
    simulation = FaultSimulation(f"sqlite:///{tmp_path}/ledger.db", 44, policy, False, crashes=0)
    if flaw:
        flaw(simulation)
    assert rule in rules_broken(simulation, 12)


@pytest.mark.parametrize(
    ("between", "found"), [("51", [("charged a blocked card", "a")]), (None, [])]
)
def test_the_auditor_holds_a_card_blocked_until_a_later_success_on_it(between, found):
    charges = [("a", "43", False), ("b", between, False), ("a", None, True)]
    entries = [
        BankEntry(
            f"ch_{index}", payment, "card", "visa", 100, "USD", 7200 * index, code, ours, index
        )
        for index, (payment, code, ours) in enumerate(charges)
    ]
    assert breaches(entries, {}) == found
