"""The package as it is installed, and conventions that hold across all of its modules."""

import ast
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent
COMMON_NAMES = ("features", "timing", "training", "serving", "pipelines", "policy_gate", "ledger")


def test_the_wheel_has_one_package_that_imports_beside_users_modules_of_common_names(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "project")
        folders = {name.partition("/")[0] for name in archive.namelist()}
    assert {name for name in folders if not name.endswith(".dist-info")} == {"recoup"}

    for name in COMMON_NAMES:
        (tmp_path / "project" / f"{name}.py").write_text(f"raise SystemExit('imported {name}')")
    script = "import recoup; [getattr(recoup, one) for one in dir(recoup)]; print(recoup.__file__)"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "project")
    assert Path(found.decode().strip()).is_relative_to(tmp_path)


def test_no_class_name_is_defined_twice():
    names = Counter(
        node.name.lstrip("_")
        for path in (ROOT / "recoup").rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
