"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import compiler
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

# No fast-math: NaN marks a missing value, and sums keep their order so that answers repeat bit for bit.
# No reference counts: Python owns every array for the length of a call.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# numba's cache misses an edit to a callee in another file, so its files are named after all the sources.
_SUBJECTS = "_compiled", "rows", "mixture", "classifier", "density", "monitor", "classic"
_SOURCES = [path for name in _SUBJECTS for path in sorted((Path(__file__).parents[1] / name).glob("*.py"))]
_SOURCES_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

_entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}  # by kernel and kinds of arguments


class _Unfinished(JITCodeLibrary):
    """LLVM code that is only ever linked into a kernel, where it is optimised and assembled once.

    numba would do both for every step, again at each level of calls, which trebles the first start.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Cache(FunctionCache):
    """A cache that cannot stop a start: a file that a power cut left empty or torn is compiled again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import its whole library of implementations: a second's work that no kernel needs.
            return self._load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, data)


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`, with positional arguments. Python can call it only if it uses no lanes."""
    return _register(function, "alwaysinline")


def long_step[Function: Callable[..., Any]](function: Function) -> Function:
    """A step that stays a call: one that is long or seldom taken, whose copies would only slow the first start."""
    return _register(function, "noinline")


def _register[Function: Callable[..., Any]](function: Function, inlining: str) -> Function:
    @functools.cache
    def compiled(*kinds: Any) -> Any:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, OPTIONS | {"no_cpython_wrapper": True})
        flags.no_compile = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        result = compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library)
        for attribute in (inlining, "optsize"):  # loops here are too short for unrolling to pay
            library.get_function(result.fndesc.mangled_name).add_function_attribute(attribute)
        return result

    class Typer(AbstractTemplate):
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return compiled(*map(types.unliteral, kinds)).signature

    infer_global(function, types.Function(Typer))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compiled(*signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    return function


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as an entry point for Python, cached on disk wherever a folder is writable."""
    function.__qualname__ += f"_{_SOURCES_DIGEST}"
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def bind(kernel: Any, *arguments: Any) -> Callable[[], Any]:
    """The kernel on these same objects each time. Their types are looked up once, which is most of a call's cost."""
    kinds = [
        (each.dtype, each.ndim, each.flags.num) if isinstance(each, np.ndarray) else type(each) for each in arguments
    ]
    if (key := (kernel, *kinds)) not in _entry_points:
        _entry_points[key] = kernel.compile(tuple(map(numba.typeof, arguments)))
    return functools.partial(_entry_points[key], *arguments)
