"""How kernels and their helpers are compiled. This leans on Numba's internals."""

import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit, types
from numba.core import cgutils, config, event
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ensemblekit.kernels.checking import IS_CHECKED
from ensemblekit.kernels.disk_cache import KernelCache, digest_of_sources

Function = Callable[..., Any]
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_OPTIONS["boundscheck"] = IS_CHECKED
_NOT_INHERITED = {"nopython": True, "fastmath": False, "forceinline": False}  # from the caller, that is


@cache
def cpu_has(feature: str) -> bool:
    """Say whether kernels are compiled for a feature of the processor, as LLVM names it."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    # The usual way to try AVX2 on a newer machine names the processor, and lists no features.
    return f"+{feature}" in features.split(",") or (feature, config.CPU_NAME) == ("avx2", "haswell")


class _Compiling(event.Listener):  # type: ignore[misc]
    """Watches kernels being compiled, which Numba's lock allows one thread to do at a time."""

    said, depth = False, 0

    def on_start(self, started: Any) -> None:
        if self.depth:
            self.depth += 1
        elif started.data["dispatcher"].targetoptions.get("_nrt") is False:
            self.depth, self.thresholds = 1, gc.get_threshold()
            gc.set_threshold(100_000)  # frequent searches for cycles would take a tenth of the time
            if not self.said:
                self.said = True
                logging.getLogger("ensemblekit").info(
                    "Compiling kernels for this machine. This happens once."
                )

    def on_end(self, ended: Any) -> None:
        if self.depth == 1:
            gc.set_threshold(*self.thresholds)
        self.depth = max(self.depth - 1, 0)


event.register("numba:compile", _Compiling())


def cached(function: Function, defined_by: Function) -> Function:
    """Compile `function` on first use, and cache it under the name and the sources of `defined_by`."""
    source = Path(defined_by.__code__.co_filename)
    function.__qualname__ = (
        f"{source.stem}_{defined_by.__name__}_{digest_of_sources(source)}" + "_checked" * IS_CHECKED
    )
    dispatcher = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # a function with no file has no cache
        dispatcher._cache = KernelCache(function)
    compiled: Function = dispatcher
    return compiled


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    return cached(function, function)


class _Unbuilt(JITCodeLibrary):  # type: ignore[misc]
    """A helper's code, which is optimised and assembled only as part of the kernel that calls it.

    Numba would do both again at every level of calls, which triples the time to compile a large kernel.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compiler(function: Function, apart: bool = False, **options: Any) -> Callable[[tuple[Any, ...]], Any]:
    """Return a function that compiles `function` for some argument types, once."""

    @cache
    def compile_for(argument_types: tuple[Any, ...]) -> Any:
        flags, context = Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, _OPTIONS | _NOT_INHERITED | options)
        flags.no_compile = flags.no_cpython_wrapper = True
        flags.noalias = apart
        library = _Unbuilt(context.codegen(), function.__name__)
        compiled = compile_extra(
            cpu_target.typing_context, context, function, argument_types, None, flags, {}, library
        )
        if apart or not options:  # only what is marked `inline` is worth compiling again in each caller
            library.get_function(compiled.fndesc.mangled_name).add_function_attribute("noinline")
        return compiled

    return compile_for


def _widened(kind: Any) -> Any:
    """Take every signed or narrow integer as int64, so that a helper is not compiled once for each."""
    return types.int64 if isinstance(kind, types.Integer) and kind != types.uint64 else kind


def _callable(function: Function, **options: Any) -> Function:
    compile_for = compiler(function, **options)

    def typed(_: Any, *given: Any) -> Any:
        compiled = compile_for(tuple(map(_widened, given)))

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            each = zip(cgutils.unpack_tuple(builder, packed[0]), given, compiled.signature.args, strict=True)
            return invoke(context, builder, compiled, [context.cast(builder, *argument) for argument in each])

        return compiled.signature.return_type(types.StarArgTuple.from_types(given)), generate

    typed.__name__, typed.__doc__ = function.__name__, function.__doc__
    declared: Function = intrinsic(typed)
    return declared


def invoke(context: Any, builder: Any, compiled: Any, arguments: list[Any]) -> Any:
    """Call a helper. It cannot raise, so its status goes unchecked."""
    context.add_linking_libs([compiled.library])
    return context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)[1]


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, with positional arguments."""
    return _callable(function)


def inline(function: Function) -> Function:
    """Like `helper`, for a small function that should be compiled into each caller."""
    return _callable(function, forceinline=True)


def macro(function: Function) -> Function:
    """Like `inline`, but before typing, for a function that returns records: Numba's calls cannot."""
    compiled: Function = njit(inline="always", **_OPTIONS)(function)
    return compiled


def hot_loop(function: Function) -> Function:
    """Like `helper`, but never inlined, which can stop a loop from being vectorised.

    Nothing that it writes through one pointer may be reached through another.
    """
    return _callable(function, apart=True)


def reduction(function: Function) -> Function:
    """Like `hot_loop`, but sums may be reordered into vector lanes, the same way on every call."""
    return _callable(function, apart=True, fastmath={"reassoc", "nsz", "contract"})
