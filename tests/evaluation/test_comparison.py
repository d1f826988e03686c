import json
from pathlib import Path

import msgspec
import pytest

from recoup.api.models import Models
from recoup.domain.log import Log
from recoup.evaluation.comparison import estimate
from recoup.evaluation.experiments.lifecycle import ExperimentDesign, audit_stamp, start
from recoup.evaluation.experiments.results import (
    ArmResult,
    CohortLift,
    Contrast,
    Flag,
    Interval,
    Lift,
    Result,
)
from recoup.pipelines.compare import ComparisonContext, compare
from tests.support.browser import HOSTILE, visit
from tests.support.records import policy
from tests.support.stored import run_data
from tests.support.trained import (
    SCHEDULE,
    copy_trained_home,
    explored_log,
    registry_of,
    run,
    settings_of,
)


@pytest.fixture(scope="module", autouse=True)
def fewer_rollouts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimate, "MAX_ROLLOUTS", 500)
        yield


@pytest.fixture(scope="module")
def compared(tmp_path_factory, fewer_rollouts):
    home = tmp_path_factory.mktemp("compared") / "home"
    copy_trained_home(home)
    changed = policy(SCHEDULE + "retry_cost = 0.3 # <b>dearer</b>")
    return home, Models(settings_of(home), changed).compare("fixed", "latest")


def test_with_no_log_the_holdout_is_used_and_the_report_is_in_mlflow(compared, tmp_path):
    home, result = compared
    registry = registry_of(home)
    assert (result.evidence, result.source) == ("model_based", "the holdout of version 1")
    assert result.first_failure_at > registry.resolve(1).trained_until
    assert result.difference.net_value.value > 0
    assert result.fixed_schedule[0].startswith("`fixed` is your baseline")
    logged = registry.download(result.run_id, "comparison.html", tmp_path)
    assert logged.read_bytes() == Path(result.report).read_bytes()
    assert run_data(registry, result.run_id).tags["verdict"] == result.verdict


def test_the_whole_log_gives_the_same_payments_as_the_holdout(compared):
    home, on_holdout = compared
    whole = Models(settings_of(home), policy(SCHEDULE)).compare("fixed", 1, explored_log())
    assert whole.payments == on_holdout.payments
    assert whole.b.figures.recovery.value == pytest.approx(
        on_holdout.b.figures.recovery.value, abs=2
    )


def test_the_report_stands_alone_and_keeps_hostile_text_as_text(compared):
    with visit(compared[1].report) as seen:
        page = seen.page
        sections = " ".join(one.get_attribute("id") for one in page.locator("section").all())
        assert sections == "verdict cohorts calibration when importance drift changes"
        assert page.locator("script, img").count() == 0
        assert HOSTILE in page.inner_text("#cohorts")
        assert "+retry_cost = 0.3 # <b>dearer</b>" in page.inner_text("#changes")
        assert "not a measured lift" in page.inner_text("#verdict")
        assert not seen.overflows(380)
        assert seen.trouble == []


def test_a_log_that_the_model_has_seen_is_inconclusive_and_names_the_experiment(home):
    copy_trained_home(home)
    seen = Log(explored_log().attempts.head(20_000))
    result = Models().compare("rules", 1, seen)
    assert (result.verdict, result.payments, result.difference) == ("inconclusive", 0, None)
    assert result.experiment.weeks >= 4 and result.experiment.payments > 1000
    started = run(*result.experiment.command.split()[1:])
    assert "v1-vs-rules" in started.stdout


def test_the_command_prints_one_object_and_names_what_is_missing(home):
    copy_trained_home(home)
    printed = json.loads(run("compare", "rules", "fixed", "--json").stdout)
    assert printed["verdict"] == "inconclusive" and "--log" in printed["reason"]
    assert (
        "recoup experiment start fixed --control rules" in run("compare", "rules", "fixed").stdout
    )
    assert "'champion'" in run("compare", "champion", 1, status=1).stderr
    assert "experiment" in run("compare", "provider", 1, status=1).stderr


def test_a_randomised_result_replaces_the_estimate(home):
    registry, rules = copy_trained_home(home), policy(SCHEDULE)
    experiment = start(
        registry, rules, ExperimentDesign({"1": 0.5}, control="fixed"), audit_stamp()
    )
    arms = [
        ArmResult(arm=arm, customers=5000, payments=6000, net=net, recovery=net + 2, retries=2.0)
        for arm, net in zip(experiment.arms, (70.0, 66.0), strict=True)
    ]
    loss = Interval(-4.0, -6.0, -2.0)
    lift = Lift(payments=12_000, net=loss, recovery=loss, retries=Interval(0.0, -0.1, 0.1))
    cohorts = [CohortLift("country", "US", 0.6, lift), CohortLift("country", "IS", 0.01, lift)]
    contrast = Contrast(
        control=arms[0],
        treatment=arms[1],
        verdict="worse",
        why="It lost.",
        lift=lift,
        cohorts=cohorts,
    )
    measured = Result(
        experiment=experiment,
        status="running",
        payments=12_000,
        counted=12_000,
        weeks_counted=4,
        looked_at=None,
        next_look_at=None,
        sample_ratio_p=0.5,
        flags=[Flag("policy_changed", "The policy changed meanwhile.")],
        contrasts=[contrast],
        shadows=[],
    )
    result = compare(
        ComparisonContext(registry, rules, lambda: None, lambda a, b: measured), "fixed", 1
    )
    assert (result.verdict, result.evidence, result.payments) == ("worse", "randomised", 12_000)
    assert [cohort.name for cohort in result.worse_cohorts] == ["US"]
    assert json.loads(msgspec.json.encode(result))["b"]["figures"]["net_value"]["value"] == 66
    page = Path(result.report).read_text()
    assert "Evidence: a randomised experiment" in page and "The policy changed meanwhile." in page
