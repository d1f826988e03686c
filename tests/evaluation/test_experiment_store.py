import pytest

from recoup.domain.errors import RecoupError
from recoup.evaluation.experiments.store import active, experiments
from recoup.training.registry import RegistryState

LAUNCH = """{"format": 1, "name": "x", "cohort": {"country": ["de"]}, "weeks": 4,
"arms": [{"name": "control", "timing": "fixed", "share": 0.9},
         {"name": "treatment-v3", "timing": "3", "share": 0.1}],
"criteria": {"min_lift": 1.0, "max_extra_retries": null}, "policy_version": "p",
"policy_digest": "d", "policy_timing": "model", "routes_digest": "r", "stopped": null,
"started": {"actor": "ann", "at": "2027-01-02T00:00:00Z", "reason": null}}"""
STOP = '{"actor": "bo", "at": "2027-01-09T00:00:00Z", "reason": "Enough"}'


def test_the_first_stored_format_still_opens():
    state = RegistryState(tags={"recoup.experiment.x": LAUNCH, "recoup.experiment-stop.x": STOP})
    (one,) = experiments(state)
    assert (one.arms[1].timing, one.closes_at.day, one.stopped.actor) == ("3", 30, "bo")
    assert active(state) == []


def test_a_later_format_is_refused_and_not_misread():
    state = RegistryState(
        tags={"recoup.experiment.x": LAUNCH.replace('"format": 1', '"format": 2')}
    )
    with pytest.raises(RecoupError, match="from a later release"):
        experiments(state)
