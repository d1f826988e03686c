import os
import subprocess
import sys

from recoup.numeric.jit import compiled_helper, fingerprint

LIMIT = 1


@compiled_helper
def callee():
    return LIMIT


def caller():
    return callee()


def test_compiled_code_is_not_reused_after_a_callees_constant_changes(monkeypatch):
    before = fingerprint(caller)
    assert fingerprint(caller) == before
    monkeypatch.setitem(globals(), "LIMIT", 2)
    assert fingerprint(caller) != before


def test_compiled_code_from_before_an_upgrade_is_replaced_and_then_loads_alone(tmp_path):
    def run(home_of_type):
        for old in tmp_path.glob("*.py"):
            old.unlink()
        pair = "import collections; Pair = collections.namedtuple('Pair', 'a b')"
        (tmp_path / f"{home_of_type}.py").write_text(pair)
        (tmp_path / "loop.py").write_text(
            f"import sys; from {home_of_type} import Pair\n"
            "from recoup.numeric.jit import compiled\n"
            "@compiled\ndef add(pair): return pair.a + pair.b\n"
            "print(add(Pair(1, 2)), 'numba.np.linalg' in sys.modules)"
        )
        os.utime(tmp_path / "loop.py", (0, 0))
        command = [sys.executable, "-B", "-m", "loop"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run(name) for name in ("old", "new", "new")] == [["3", "True"]] * 2 + [["3", "False"]]
