import os
import shutil
from contextlib import closing

import pytest

from recoup.ledger.database import Ledger
from tests.execution.shop import Shop


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """A developer's own keys and URLs must never reach a test."""
    for name in list(os.environ):
        if name.startswith(
            ("RECOUP_STRIPE", "RECOUP_ADYEN", "RECOUP_BILLING", "RECOUP_CHARGE", "RECOUP_WEBHOOKS")
        ):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def empty_ledger(tmp_path_factory):
    """Copying it is quicker than migrating one for each test."""
    path = tmp_path_factory.mktemp("empty") / "ledger.db"
    with closing(Ledger(f"sqlite:///{path}")) as ledger, ledger.reading():
        return path


@pytest.fixture
def shop(tmp_path, empty_ledger):
    with Shop(f"sqlite:///{shutil.copy(empty_ledger, tmp_path)}") as opened:
        yield opened
