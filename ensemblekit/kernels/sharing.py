"""How a kernel's work is shared among threads.

A routine is posted on a board, where each helper claims its own seat's portion. The caller does every portion
that nobody has claimed, so a late or absent helper costs only speed. A hand-off takes well under a
microsecond, against 100 through Python. Numba's `prange` would be shorter, but it survives neither a fork
nor calls from several threads.
"""

import os
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ensemblekit.base.arrays import Array
from ensemblekit.base.threads import ARGUMENTS, BOARD_WIDTH, DISMISSED, PORTIONS, ROUTINE, seat_helpers
from ensemblekit.kernels.compiling import Function, cached, compiler, helper, inline, invoke, kernel
from ensemblekit.kernels.instructions import INT64, instruction

_IDLE, _POSTED, _CLAIMED = range(3)
_SPINS, _YIELDS = 2_000, 3_000  # a helper looks this often, then yields its core this often, then leaves
_ALONE = np.zeros((1, BOARD_WIDTH), np.int64)
_ROUTINE_TYPE = ir.FunctionType(ir.VoidType(), [INT64] * 3)  # portion, portions, the address of the arguments


@instruction(lambda *given: types.int64(given[0], types.int64))
def _read(builder: Any, data: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(data, [index]), "acquire", 8)


@instruction(lambda *given: types.void(given[0], types.int64, types.int64))
def _publish(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store_atomic(value, builder.gep(data, [index]), "release", 8)


@instruction(lambda *given: types.boolean(given[0], types.int64))
def _claim(builder: Any, data: Any, index: Any) -> Any:
    pointer = builder.gep(data, [index])
    swapped = builder.cmpxchg(pointer, INT64(_POSTED), INT64(_CLAIMED), "acq_rel", "acquire")
    return builder.extract_value(swapped, 1)


@instruction(lambda *given: types.void(*[types.int64] * 4))
def _call(builder: Any, address: Any, *arguments: Any) -> None:
    builder.call(builder.inttoptr(address, _ROUTINE_TYPE.as_pointer()), arguments)


_give_way = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


def shared(function: Function) -> Function:
    """Compile `function(portion, portions, *arguments)` as a routine for `share_out`.

    Inside a kernel, `share_out(board, portions, routine((a, b)))` calls it once for each portion.
    """
    compile_for = compiler(function)

    def bind(_: Any, arguments: Any) -> Any:
        compiled = compile_for((types.int64, types.int64, *arguments))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            packed = cgutils.alloca_once(builder, values[0].type)  # the poster outlives every portion
            builder.store(values[0], packed)
            entry = ir.Function(builder.module, _ROUTINE_TYPE, builder.module.get_unique_name("routine"))
            entry.linkage = "internal"
            body = ir.IRBuilder(entry.append_basic_block())
            unpacked = cgutils.unpack_tuple(body, body.load(body.inttoptr(entry.args[2], packed.type)))
            invoke(context, body, compiled, [*entry.args[:2], *unpacked])
            body.ret_void()
            addresses = [builder.ptrtoint(pointer, INT64) for pointer in (entry, packed)]
            return context.make_tuple(builder, signature.return_type, addresses)

        return types.UniTuple(types.int64, 2)(arguments), generate

    bound: Function = intrinsic(bind)
    return bound


@helper
def share_out(board: Any, portions: int, routine: tuple[int, int]) -> None:
    """Run every portion of a bound routine, and return when all are done."""
    for seat in range(1, portions):
        board[seat, ROUTINE], board[seat, ARGUMENTS], board[seat, PORTIONS] = routine[0], routine[1], portions
        _publish(board, seat * BOARD_WIDTH, _POSTED)
    if portions > 1:
        board[0, PORTIONS] = portions  # for whoever wants to measure how much of the time is shared
    _call(routine[0], 0, portions, routine[1])
    for seat in range(1, portions):
        if _read(board, seat * BOARD_WIDTH) == _POSTED and _claim(board, seat * BOARD_WIDTH):
            _call(routine[0], seat, portions, routine[1])
            _publish(board, seat * BOARD_WIDTH, _IDLE)
    for seat in range(1, portions):
        looks = 0
        while _read(board, seat * BOARD_WIDTH) != _IDLE:
            looks += 1
            if looks > _SPINS:
                _give_way()
    if portions > 1:
        board[0, PORTIONS] = 0


@kernel
def _serve(board: Any, seat: int) -> None:
    looks = 0
    while looks < _SPINS + _YIELDS:
        looks += 1
        if _read(board, seat * BOARD_WIDTH) == _POSTED and _claim(board, seat * BOARD_WIDTH):
            _call(board[seat, ROUTINE], seat, board[seat, PORTIONS], board[seat, ARGUMENTS])
            _publish(board, seat * BOARD_WIDTH, _IDLE)
            looks = 0
        elif looks > _SPINS:
            if _read(board, DISMISSED):
                return
            _give_way()


@cache
def _server() -> Function:
    """Return the kernel in which a helper waits for portions, compiled here rather than on the helper."""
    _serve(np.ones((1, BOARD_WIDTH), np.int64) * (np.arange(BOARD_WIDTH) == DISMISSED), 0)
    return _serve


def team(portions: int) -> tuple[Array, int]:
    """Seat helpers for a kernel whose work is worth `portions` threads. Return its board and its portions."""
    return (_ALONE, 1) if portions < 2 else seat_helpers(portions, _server())


@inline
def portion_of(count: int, portion: int, portions: int) -> tuple[int, int]:
    """Return the start and end of one portion of `count` things."""
    return count * portion // portions, count * (portion + 1) // portions


_routine: Any = None  # each copy of `_enter` has globals of its own, in which this is its routine


def _enter(board: Any, portions: int, arguments: tuple[Any, ...]) -> None:
    share_out(board, portions, _routine(arguments))


def parallel(function: Function) -> Callable[..., None]:
    """Compile `function(portion, portions, *arguments)`. Python calls it as `(most_portions, *arguments)`."""
    scope = {"__name__": __name__, "share_out": share_out, "_routine": shared(function)}
    enter = cached(FunctionType(_enter.__code__, scope), function)

    def call(most_portions: int, *arguments: Any) -> None:
        enter(*team(most_portions), arguments)

    call.__doc__ = function.__doc__
    return call
