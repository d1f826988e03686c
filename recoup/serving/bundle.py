"""Builds a Bento: Recoup's code, pinned requirements, a policy, the champion and the baseline."""

import json
import os
import shutil
import tempfile
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from recoup.policy_gate.policy import Policy
from recoup.settings import NO_TELEMETRY, Settings
from recoup.training.registry.baselines import current_baseline, write_baseline
from recoup.training.registry.registry import Registry

_ENTRY_MODULE = """from pathlib import Path

from recoup.service import bundled_service

service = bundled_service(Path(__file__).parent / "bundled")
"""


def build_bundle(settings: Settings, policy: Policy, out: Path) -> tuple[str, str | None]:
    """Returns the Bento's tag and the champion's version. No key or ledger goes into it."""
    registry = Registry(settings.tracking_uri, settings.home)
    state = registry.state()
    champion = state.champion
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source"
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(str(files("recoup")), source / "recoup", ignore=caches)
        (source / "service.py").write_text(_ENTRY_MODULE)
        (source / "bundled").mkdir()
        if policy.text:
            (source / "bundled" / "policy.toml").write_text(policy.text, "utf-8")
        if champion:
            registry.load(champion).save(source / "bundled" / f"model-{champion}")
        write_baseline(current_baseline(state), source / "bundled")
        return _build(source, Path(scratch), out.absolute()), champion


def _build(source: Path, scratch: Path, out: Path) -> str:
    os.environ.update(BENTOML_HOME=str(scratch / "bentoml"), RECOUP_HOME=str(scratch / "home"))
    # BentoML reads its home when it is imported.
    import bentoml

    variables = NO_TELEMETRY | {"BENTOML_HOST": "0.0.0.0"}
    options = {
        "service": "service:service",
        "description": "Recoup's decision service.",
        "python": {"packages": _pinned_requirements(), "lock_packages": False},
        "envs": [{"name": name, "value": value} for name, value in variables.items()],
    }
    bentofile = scratch / "bentofile.yaml"
    bentofile.write_text(json.dumps(options))  # JSON is valid YAML.
    bento = bentoml.bentos.build_bentofile(str(bentofile), build_ctx=str(source))
    shutil.move(bentoml.bentos.export_bento(bento.tag, str(scratch / "recoup.bento")), out)
    return str(bento.tag)


def _pinned_requirements() -> list[str]:
    """All that Recoup needs, directly or not, at the versions that are installed here."""
    seen, waiting = set[tuple[str, str]](), [("recoup", "")]
    while waiting:
        package, extra = waiting.pop()
        seen.add((package, extra))
        for needed in map(Requirement, metadata.requires(package) or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                name = str(canonicalize_name(needed.name))
                waiting += {(name, its_extra) for its_extra in ("", *needed.extras)} - seen
    return sorted({f"{name}=={metadata.version(name)}" for name, _ in seen if name != "recoup"})
