"""How a kernel's work is shared among threads.

A task is posted on a board, where each helper claims the share of its own seat. The caller does every share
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
from ensemblekit.base.threads import ARGUMENTS, BOARD_WIDTH, DISMISSED, SHARES, TASK, seat_helpers
from ensemblekit.kernels.compiling import Function, cached, compiler, helper, inline, invoke, kernel
from ensemblekit.kernels.instructions import INT64, instruction

_IDLE, _POSTED, _CLAIMED = range(3)
_SPINS, _YIELDS = 2_000, 3_000  # a helper looks this often, then yields its core this often, then leaves
_ALONE = np.zeros((1, BOARD_WIDTH), np.int64)
_TASK_TYPE = ir.FunctionType(ir.VoidType(), [INT64] * 3)  # share, shares, the address of the arguments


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
    builder.call(builder.inttoptr(address, _TASK_TYPE.as_pointer()), arguments)


_give_way = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


def shared(function: Function) -> Function:
    """Compile `function(share, shares, *arguments)` as a task for `share_out`.

    Inside a kernel, `share_out(board, shares, task((a, b)))` calls it once for each share.
    """
    compile_for = compiler(function)

    def bind(_: Any, arguments: Any) -> Any:
        compiled = compile_for((types.int64, types.int64, *arguments))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            packed = cgutils.alloca_once(builder, values[0].type)  # the poster outlives every share
            builder.store(values[0], packed)
            entry = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("task"))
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
def _server() -> Function:
    """Return the kernel in which a helper waits for shares, compiled here rather than on the helper."""
    _serve(np.ones((1, BOARD_WIDTH), np.int64) * (np.arange(BOARD_WIDTH) == DISMISSED), 0)
    return _serve


def team(shares: int) -> tuple[Array, int]:
    """Seat helpers for a kernel whose work is worth `shares` threads. Return its board and its shares."""
    return (_ALONE, 1) if shares < 2 else seat_helpers(shares, _server())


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
    enter = cached(FunctionType(_enter.__code__, scope), function)

    def call(most_shares: int, *arguments: Any) -> None:
        enter(*team(most_shares), arguments)

    call.__doc__ = function.__doc__
    return call
