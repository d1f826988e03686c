"""One trained home for the whole test run. Each test gets a copy, which is also a moved home."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from click.testing import CliRunner

from recoup.api.models import Models, simulate
from recoup.cli import main
from recoup.domain.log import Log
from recoup.settings import Settings
from recoup.training.registry import Registry
from recoup.training.registry.runs import start_run
from tests.support.browser import HOSTILE
from tests.support.records import policy

SCHEDULE = "[schedule]\nmax_retries = 4\nwindow_days = 28\n"


@cache
def explored_log():
    log = simulate(8000, seed=3, retries=4, window_days=28, explored=1)
    issuers = log.attempts["issuer"].cat.rename_categories({"Alder Bank US": HOSTILE})
    return Log(log.attempts.assign(issuer=issuers), log.events)


def settings_of(home):
    return Settings(home, f"sqlite:///{home}/ledger.db", f"sqlite:///{home}/mlflow.db")


def registry_of(home):
    return Registry(settings_of(home).tracking_uri, home)


def copy_trained_home(home):
    """Copy a home with version 1, trained on `explored_log` under SCHEDULE, and no champion."""
    shutil.copytree(_trained_home(), home)
    return registry_of(home)


def register_again(registry):
    """Register the files of version 1 as a new version, which is much faster than training."""
    first = registry.resolve(1)
    with start_run(registry, "copy") as run, tempfile.TemporaryDirectory() as folder:
        run.log_files(registry.download(first.run_id, "", Path(folder)))
        return run.register({"trained_until": first.trained_until.isoformat()}, "A copy.")


def run(*words, status=0):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@cache
def _trained_home():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    Models(settings_of(folder / "first"), policy(SCHEDULE)).train(explored_log(), reserve=0.25)
    return (folder / "first").rename(folder / "moved")
