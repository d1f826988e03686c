import json
from pathlib import Path

from recoup.pipelines.demo import decision_lines, reset_demo_home
from tests.support.trained import run


def test_the_demo_serves_its_own_model_and_leaves_the_users_files_alone(
    home, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/users-mlflow.db")
    monkeypatch.setenv("RECOUP_DATABASE_URL", f"sqlite:///{tmp_path}/users-ledger.db")
    monkeypatch.setenv("RECOUP_POLICY", str(tmp_path / "users-policy.toml"))
    monkeypatch.chdir(tmp_path)
    reset_demo_home(home / "demo")
    (home / "demo/mlflow.db").write_text("left by an earlier run")

    output = json.loads(run("demo", "--customers", 2500, "--json").stdout)
    allowed, stolen, over_limit = output["decisions"].values()
    assert (allowed["timing_method"], allowed["model_version"]) == ("model", "1")
    assert (stolen["reason"], over_limit["reason"]) == ("hard_decline", "counter_full")
    assert "planned by model version 1" in "\n".join(decision_lines("Insufficient funds", allowed))
    assert "Simulated data." in Path(output["comparison"]["report"]).read_text()
    assert list(tmp_path.iterdir()) == [home]
    assert list(home.iterdir()) == [home / "demo"]


def test_the_demo_never_deletes_a_folder_that_it_did_not_create(home):
    (home / "demo").mkdir(parents=True)
    (home / "demo/notes.txt").write_text("mine")
    assert "was not created by the demo" in run("demo", status=1).stderr
    assert (home / "demo/notes.txt").read_text() == "mine"
