"""Compiles the loops that serve one request and ten million rows alike.

They allocate nothing, and may reorder sums of floats, so that they run on vector units.
"""

import hashlib
from collections.abc import Callable
from enum import EnumType
from types import ModuleType
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

P = ParamSpec("P")
R = TypeVar("R")

# Numba compiles a function anew for each literal and each width of number that it is given.
as_int: Callable[[Any], int] = cast("Any", np.int64)
as_float32: Callable[[Any], float] = cast("Any", np.float32)
as_float64: Callable[[Any], float] = cast("Any", np.float64)

_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "nnan"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Counting references to arrays would cost more than the loops themselves.
    "_nrt": False,
}


def compiled_helper(function: Callable[P, R]) -> Callable[P, R]:
    """A function that only compiled code calls."""
    return cast("Callable[P, R]", numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """A function that Python calls. It is compiled on first use and kept on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _Cache(function)
    return cast("Callable[P, R]", compiled)


class _Cache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba's own key misses a change to a callee or constant in another file."""
        return super()._index_key(signature, codegen), fingerprint(self._py_func)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, which finished code has no use for."""
        try:
            return self._load_overload(signature, context)
        except Exception:
            # An earlier release's files outlive an upgrade, and may name a type that has gone.
            self.flush()
            return None


def fingerprint(function: Any) -> str:
    """Changes with the code and the numbers of a function, and of all that it calls."""
    code = function.__code__
    parts = [code.co_code, code.co_names, code.co_consts]
    values = [function.__globals__.get(name) for name in code.co_names]
    modules = [vars(value) for value in values if isinstance(value, ModuleType)]
    for value in values + [module.get(name) for module in modules for name in code.co_names]:
        if hasattr(value, "py_func"):
            parts.append(fingerprint(value.py_func))
        elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
            parts.append(value)
        elif isinstance(value, EnumType):
            parts.append(list(value))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
