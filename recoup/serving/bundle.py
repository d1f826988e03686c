"""Builds a Bento: Recoup's code, its pinned requirements, a policy and the champion."""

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
from recoup.training.registry.registry import Registry

_ENTRY = """from pathlib import Path

from recoup.service import bundled_service

service = bundled_service(Path(__file__).parent / "bundled")
"""


def build_bundle(settings: Settings, policy: Policy, out: Path) -> tuple[str, str | None]:
    """Returns the Bento's tag and the champion's version. No key or ledger goes into it."""
    registry = Registry(settings.tracking_uri, settings.home)
    champion = registry.state().champion
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source"
        package, compiled = str(files("recoup")), shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, source / "recoup", ignore=compiled)
        (source / "service.py").write_text(_ENTRY)
        (source / "bundled").mkdir()
        if policy.text:
            (source / "bundled" / "policy.toml").write_text(policy.text, "utf-8")
        if champion:
            registry.load(champion).save(source / "bundled" / f"model-{champion}")
        return _build(source, Path(scratch), out.absolute()), champion


def _build(source: Path, scratch: Path, out: Path) -> str:
    os.environ.update(BENTOML_HOME=str(scratch / "bentoml"), RECOUP_HOME=str(scratch / "home"))
    import bentoml
    from bentoml._internal.bento.build_config import BentoEnvSchema

    variables = NO_TELEMETRY | {"BENTOML_HOST": "0.0.0.0"}
    bento = bentoml.bentos.build(
        "service:service",
        build_ctx=str(source),
        description="Recoup's decision service.",
        python={"packages": _pinned_requirements(), "lock_packages": False},
        envs=[BentoEnvSchema(name=name, value=value) for name, value in variables.items()],
    )
    shutil.move(bentoml.bentos.export_bento(bento.tag, str(scratch / "recoup.bento")), out)
    return str(bento.tag)


def _pinned_requirements() -> list[str]:
    """All that Recoup needs, directly or not, at the versions that are installed here."""
    seen, waiting = set[tuple[str, str]](), [("recoup", "")]
    while waiting:
        seen.add(wanted := waiting.pop())
        for needed in map(Requirement, metadata.requires(wanted[0]) or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": wanted[1]}):
                named = {
                    (str(canonicalize_name(needed.name)), extra) for extra in ("", *needed.extras)
                }
                waiting += named - seen
    return sorted({f"{name}=={metadata.version(name)}" for name, _ in seen if name != "recoup"})
