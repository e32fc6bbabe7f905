"""How compiled kernels are declared, cached and shared among threads. Importing this imports Numba.

Kernels release the GIL and cannot allocate. A shared task is posted on a board, where each helper claims the
share of its own seat. The caller does every share that nobody has claimed, so a late or absent helper costs
only speed. A hand-off takes well under a microsecond, against 100 through Python. Numba's `prange` would be
shorter, but it survives neither a fork nor calls from several threads.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

from ensemblekit.threads import ARGUMENTS, BOARD_WIDTH, DISMISSED, SHARES, TASK
from ensemblekit.threads import team as team

Function = Callable[..., Any]

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_NOT_INHERITED = {"nopython": True, "fastmath": False, "forceinline": False}  # from the caller, that is
_IDLE, _POSTED, _CLAIMED = range(3)
_SPINS, _YIELDS = 2_000, 3_000  # a helper looks this often, then yields its core this often, then leaves
_INT64 = ir.IntType(64)
_TASK_TYPE = ir.FunctionType(ir.VoidType(), [_INT64] * 3)  # share, shares, the address of the arguments


class _CompileNotice(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].targetoptions.get("_nrt") is False:
            self.said = True
            logging.getLogger("ensemblekit").info("Compiling kernels for this machine. This happens once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@cache
def _sources_digest(*folders: Path) -> str:
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.glob("*kernels.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:10]


class _ReadOnly(FunctionCache._impl_class._locator_classes[1]):  # type: ignore[misc]
    """The cache beside the source, as a last resort: an image may have been warmed, and then locked."""

    def ensure_cache_path(self) -> None:
        pass


class _Files(FunctionCache._impl_class):  # type: ignore[misc]
    _locator_classes = (*FunctionCache._impl_class._locator_classes, _ReadOnly)


class _Cache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy, which is a third of a short program's time.
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next start
            super().save_overload(signature, compiled)


def _cached(function: Function, defined_by: Function) -> Function:
    # Numba's cache misses an edit to a callee in another file. It names cache files after the function, so
    # the name gets a digest of the kernel files that the function can call: its neighbours, and the core's.
    here, source = Path(__file__).parent, Path(defined_by.__code__.co_filename)
    digest = _sources_digest(source.parent, here, here / "trees")
    stamp = source.stat().st_mtime_ns if source.is_file() else 0
    function.__qualname__ = f"{source.stem}_{defined_by.__name__}_{digest}_{stamp:x}"
    dispatcher = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # a function with no file has no cache
        dispatcher._cache = _Cache(function)
    compiled: Function = dispatcher
    return compiled


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    return _cached(function, function)


class _Unbuilt(JITCodeLibrary):  # type: ignore[misc]
    """A helper's code, which is optimised and assembled only as part of the kernel that calls it.

    Numba would do both again at every level of calls, which triples the time to compile a large kernel.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _compiler(function: Function, apart: bool = False, **options: Any) -> Callable[[tuple[Any, ...]], Any]:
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
        if apart:
            library.get_function(compiled.fndesc.mangled_name).add_function_attribute("noinline")
        return compiled

    return compile_for


def _widened(kind: Any) -> Any:
    """Take every signed or narrow integer as int64, so that a helper is not compiled once for each."""
    return types.int64 if isinstance(kind, types.Integer) and kind != types.uint64 else kind


def _callable(function: Function, **options: Any) -> Function:
    compile_for = _compiler(function, **options)

    def typed(_: Any, *given: Any) -> Any:
        compiled = compile_for(tuple(map(_widened, given)))

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            each = zip(cgutils.unpack_tuple(builder, packed[0]), given, compiled.signature.args, strict=True)
            return _invoke(
                context, builder, compiled, [context.cast(builder, *argument) for argument in each]
            )

        return compiled.signature.return_type(types.StarArgTuple.from_types(given)), generate

    typed.__name__, typed.__doc__ = function.__name__, function.__doc__
    declared: Function = intrinsic(typed)
    return declared


def _invoke(context: Any, builder: Any, compiled: Any, arguments: list[Any]) -> Any:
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


def instruction(signature: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare an operation that Numba lacks: `emit(builder, *arguments)` writes its LLVM code.

    `signature` maps the argument types to a Numba signature. An array arrives as a pointer to its data.
    """

    def declare(emit: Function) -> Function:
        def typed(_: Any, *given: Any) -> Any:
            wanted = signature(*given)

            def generate(context: Any, builder: Any, __: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                arguments = [
                    context.make_array(kind)(context, builder, value).data
                    if isinstance(kind, types.Array)
                    else context.cast(builder, value, kind, target)
                    for value, kind, target in zip(values, given, wanted.args, strict=True)
                ]
                result = emit(builder, *arguments)
                return context.get_dummy_value() if wanted.return_type == types.void else result

            return wanted.return_type(types.StarArgTuple.from_types(given)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        declared: Function = intrinsic(typed)
        return declared

    return declare


@instruction(lambda array, index: types.void(array, types.int64))
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Start loading a contiguous array's element, counted as if the array were flat."""
    int32 = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    pointer = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    builder.call(function, [pointer, int32(0), int32(3), int32(1)])


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def stack_ints(_: Any, count: Any) -> Any:
    """Return an int64 array, of a constant length, that lasts until the calling kernel returns."""
    kind = types.Array(types.int64, 1, "C")

    def generate(context: Any, builder: Any, *__: Any) -> Any:
        array, size = context.make_array(kind)(context, builder), _INT64(8)
        data = cgutils.alloca_once(builder, _INT64, size=count.literal_value)
        shape = [_INT64(count.literal_value)]
        context.populate_array(array, data=data, shape=shape, strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return (kind(count), generate) if isinstance(count, types.IntegerLiteral) else None


def _pointer_signature(array: Any, index: Any) -> Any:
    if getattr(array, "layout", "C") != "C":
        raise TypeError("A kernel was given an array that is not contiguous, and would read past its end.")
    return types.CPointer(array.dtype)(array, types.int64)


@instruction(_pointer_signature)
def pointer(builder: Any, data: Any, index: Any) -> Any:
    """Point at an element of a contiguous array, counted flat, or further along another pointer.

    Indexing a pointer skips Numba's test for a negative index, and passing one costs one word, not seven.
    """
    return builder.gep(data, [index])


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference to {target}")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return "reference", ()


register_model(_Reference)(models.OpaqueModel)


@intrinsic  # type: ignore[untyped-decorator]
def reference(_: Any, value: Any) -> Any:
    """Return one word that stands for a value, such as a tuple of many arrays, until the caller returns."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, values[0].type)
        builder.store(values[0], slot)
        return builder.bitcast(slot, cgutils.voidptr_t)

    return _Reference(value)(value), generate


@intrinsic  # type: ignore[untyped-decorator]
def follow(_: Any, given: Any) -> Any:
    """Return the value behind a `reference`. Only the parts that are used get loaded."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[0], context.get_value_type(given.target).as_pointer()))

    return given.target(given), generate


@instruction(lambda *given: types.int64(given[0], types.int64))
def _read(builder: Any, data: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(data, [index]), "acquire", 8)


@instruction(lambda *given: types.void(given[0], types.int64, types.int64))
def _publish(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store_atomic(value, builder.gep(data, [index]), "release", 8)


@instruction(lambda *given: types.boolean(given[0], types.int64))
def _claim(builder: Any, data: Any, index: Any) -> Any:
    pointer = builder.gep(data, [index])
    swapped = builder.cmpxchg(pointer, _INT64(_POSTED), _INT64(_CLAIMED), "acq_rel", "acquire")
    return builder.extract_value(swapped, 1)


@instruction(lambda *given: types.int64(given[0], types.int64))
def take_next(builder: Any, data: Any, index: Any) -> Any:
    """Atomically add one to an element of an int64 array, and return what it was."""
    return builder.atomic_rmw("add", builder.gep(data, [index]), _INT64(1), "acq_rel")


@instruction(lambda *given: types.void(*[types.int64] * 4))
def _call(builder: Any, address: Any, *arguments: Any) -> None:
    builder.call(builder.inttoptr(address, _TASK_TYPE.as_pointer()), arguments)


_give_way = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


def shared(function: Function) -> Function:
    """Compile `function(share, shares, *arguments)` as a task for `share_out`.

    Inside a kernel, `share_out(board, shares, task((a, b)))` calls it once for each share.
    """
    compile_for = _compiler(function)

    def bind(_: Any, arguments: Any) -> Any:
        compiled = compile_for((types.int64, types.int64, *arguments))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            packed = cgutils.alloca_once(builder, values[0].type)  # the poster outlives every share
            builder.store(values[0], packed)
            entry = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("task"))
            entry.linkage = "internal"
            body = ir.IRBuilder(entry.append_basic_block())
            unpacked = cgutils.unpack_tuple(body, body.load(body.inttoptr(entry.args[2], packed.type)))
            _invoke(context, body, compiled, [*entry.args[:2], *unpacked])
            body.ret_void()
            addresses = [builder.ptrtoint(pointer, _INT64) for pointer in (entry, packed)]
            return context.make_tuple(builder, signature.return_type, addresses)

        return types.UniTuple(types.int64, 2)(arguments), generate

    bound: Function = intrinsic(bind)
    return bound


@helper
def share_out(board: Any, shares: int, task: tuple[int, int]) -> None:
    """Run every share of a bound task, and return when all are done."""
    for seat in range(1, shares):
        board[seat, TASK], board[seat, ARGUMENTS], board[seat, SHARES] = task[0], task[1], shares
        _publish(board, seat * BOARD_WIDTH, _POSTED)
    if shares > 1:
        board[0, SHARES] = shares  # for whoever wants to measure how much of the time is shared
    _call(task[0], 0, shares, task[1])
    for seat in range(1, shares):
        if _read(board, seat * BOARD_WIDTH) == _POSTED and _claim(board, seat * BOARD_WIDTH):
            _call(task[0], seat, shares, task[1])
            _publish(board, seat * BOARD_WIDTH, _IDLE)
    for seat in range(1, shares):
        looks = 0
        while _read(board, seat * BOARD_WIDTH) != _IDLE:
            looks += 1
            if looks > _SPINS:
                _give_way()
    if shares > 1:
        board[0, SHARES] = 0


@kernel
def _serve(board: Any, seat: int) -> None:
    looks = 0
    while looks < _SPINS + _YIELDS:
        looks += 1
        if _read(board, seat * BOARD_WIDTH) == _POSTED and _claim(board, seat * BOARD_WIDTH):
            _call(board[seat, TASK], seat, board[seat, SHARES], board[seat, ARGUMENTS])
            _publish(board, seat * BOARD_WIDTH, _IDLE)
            looks = 0
        elif looks > _SPINS:
            if _read(board, DISMISSED):
                return
            _give_way()


@cache
def server() -> Function:
    """Return the kernel in which a helper waits for shares, compiled here rather than on the helper."""
    _serve(np.ones((1, BOARD_WIDTH), np.int64) * (np.arange(BOARD_WIDTH) == DISMISSED), 0)
    return _serve


@inline
def share_of(count: int, share: int, shares: int) -> tuple[int, int]:
    """Return the start and end of one share of `count` things."""
    return count * share // shares, count * (share + 1) // shares


_task: Any = None  # each copy of `_enter` has globals of its own, in which this is its task


def _enter(board: Any, shares: int, arguments: tuple[Any, ...]) -> None:
    share_out(board, shares, _task(arguments))


def parallel(function: Function) -> Callable[..., None]:
    """Compile `function(share, shares, *arguments)`. Python calls it as `(most_shares, *arguments)`."""
    scope = {"__name__": __name__, "share_out": share_out, "_task": shared(function)}
    enter = _cached(FunctionType(_enter.__code__, scope), function)

    def call(most_shares: int, *arguments: Any) -> None:
        enter(*team(most_shares), arguments)

    call.__doc__ = function.__doc__
    return call
