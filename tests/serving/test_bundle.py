import json
import subprocess
import sys
import tarfile
from datetime import UTC, datetime

from recoup.api.models import Models
from recoup.serving.launch import free_port, service_process
from recoup.serving.setup import bundled_deployment
from recoup.training.registry import promote
from tests.support.records import as_json, attempt
from tests.support.trained import copy_trained_home


def test_a_bento_serves_its_own_code_policy_and_champion(tmp_path, home):
    promote(copy_trained_home(home), "1")
    (tmp_path / "policy.toml").write_text('version = "bundled"\nexploration.share = 0')
    build = [sys.executable, "-m", "recoup", "bundle", "--policy", "policy.toml", "--json"]
    built = subprocess.run(build, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(built.stdout)["model_version"] == "1"
    with tarfile.open(tmp_path / "recoup.bento") as archive:
        archive.extractall(tmp_path / "bento", filter="data")
        assert not [name for name in archive.getnames() if name.endswith(("api_key", ".db"))]
    assert "bentoml==" in (tmp_path / "bento/env/python/requirements.txt").read_text()

    assert "BENTOML_DO_NOT_TRACK" in (tmp_path / "bento/bento.yaml").read_text()

    port = free_port()
    command = [
        sys.executable,
        "-m",
        "bentoml",
        "serve",
        str(tmp_path / "bento"),
        "--port",
        str(port),
    ]
    elsewhere = {
        "RECOUP_HOME": str(tmp_path / "elsewhere"),
        "BENTOML_HOME": str(tmp_path / "bentoml"),
    }
    request = {"payment_id": "inv", "attempts": [as_json(attempt(attempted_at=datetime.now(UTC)))]}
    with service_process([*command, "--host", "127.0.0.1"], port, elsewhere) as service:
        made = service.call("POST", "/v1/decisions", request)[1]
    assert (made["policy_version"], made["model_version"]) == ("bundled", "1")
    assert list((tmp_path / "bento/src/recoup").rglob("*.nbi"))


def test_a_bento_with_no_champion_carries_the_baseline(tmp_path, home):
    copy_trained_home(home)
    subprocess.run([sys.executable, "-m", "recoup", "bundle"], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "recoup.bento") as archive:
        archive.extractall(tmp_path / "bento", filter="data")
    deployment = bundled_deployment(tmp_path / "bento/src/bundled")()
    assert (deployment.champion, deployment.baseline) == (None, Models(home).baselines()["1"])
