"""Sets of rows as bits. Testing 64 rows' codes takes an instruction or two, however many are wanted."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ensemblekit.kernels import count_ones, cpu_has, hot_loop, in_every_lane, instruction, pointer
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    RowList,
)

SHUFFLES = cpu_has("avx2")
_STEP = 16 if cpu_has("avx512vbmi2") else 2  # rows listed at once
_BYTE, _LANE, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES, _BITS = ir.VectorType(_BYTE, 64), ir.VectorType(ir.IntType(1), 64)


def _load(builder: Any, data: Any, lanes: int = 64, start: int = 0) -> Any:
    first = builder.gep(builder.bitcast(data, _BYTE.as_pointer()), [_WORD(start)])
    return builder.load(builder.bitcast(first, ir.VectorType(_BYTE, lanes).as_pointer()), align=1)


@instruction(lambda codes, *_: types.int64(codes, types.uint8, types.uint8))
def within(builder: Any, codes: Any, lowest: Any, span: Any) -> Any:
    """Return a bit for each of 64 codes: whether it is from `lowest` to `lowest + span`."""
    above = builder.sub(_load(builder, codes), in_every_lane(builder, lowest, 64))
    return builder.bitcast(builder.icmp_unsigned("<=", above, in_every_lane(builder, span, 64)), _WORD)


@instruction(lambda codes, chosen: types.int64(codes, chosen))
def among(builder: Any, codes: Any, chosen: Any) -> Any:
    """Return a bit for each of 64 codes: its own bit among the 256 of `chosen`. This needs `SHUFFLES`."""
    size, name = (64, "avx512.pshuf.b.512") if cpu_has("avx512bw") else (32, "avx2.pshuf.b")
    lanes, found = ir.VectorType(_BYTE, size), _WORD(0)
    shuffle = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(lanes, [lanes] * 2), f"llvm.x86.{name}"
    )

    def look_up(table: Any, places: Any) -> Any:  # among 16 bytes
        repeated = builder.shuffle_vector(
            table, table, ir.VectorType(_LANE, size)([k % 16 for k in range(size)])
        )
        return builder.call(shuffle, [repeated, builder.and_(places, lanes([15] * size))])

    for start in range(0, 64 if SHUFFLES else 0, size):
        some = _load(builder, codes, size, start)
        low, high = (
            look_up(_load(builder, chosen, 16, k), builder.lshr(some, lanes([3] * size))) for k in (0, 16)
        )
        byte = builder.select(builder.icmp_signed("<", some, lanes(None)), high, low)
        bit = look_up(ir.VectorType(_BYTE, 16)([1 << k % 8 for k in range(16)]), some)
        bits = builder.bitcast(
            builder.icmp_unsigned("!=", builder.and_(byte, bit), lanes(None)), ir.IntType(size)
        )
        found = builder.or_(found, builder.shl(builder.zext(bits, _WORD), _WORD(start)))
    return found


@instruction(lambda out, *_: types.void(out, types.int64, types.uint8))
def write_where(builder: Any, out: Any, mask: Any, value: Any) -> None:
    """Set those of 64 bytes whose bits are in `mask`."""
    after = builder.select(
        builder.bitcast(mask, _BITS), in_every_lane(builder, value, 64), _load(builder, out)
    )
    builder.store(after, builder.bitcast(out, _BYTES.as_pointer()), align=1)


@instruction(lambda out, *_: types.int64(out, types.int64, types.uint32, types.int64))
def _list_some(builder: Any, out: Any, mask: Any, first: Any, done: Any) -> Any:
    """Write `first` plus the places of the next few bits, or anything. Return the mask to go on with."""
    if _STEP == 2:
        for k in range(_STEP):
            place = builder.trunc(builder.cttz(mask, ir.IntType(1)(0)), _LANE)
            builder.store(builder.add(first, place), builder.gep(out, [builder.add(done, _WORD(k))]))
            mask = builder.and_(mask, builder.sub(mask, _WORD(1)))
        return mask
    kind = ir.FunctionType(_BYTES, [_BYTES, _BITS, _BYTES])
    compress = cgutils.get_or_insert_function(builder.module, kind, "llvm.experimental.vector.compress.v64i8")
    places = builder.call(compress, [_BYTES(list(range(64))), builder.bitcast(mask, _BITS), _BYTES(None)])
    held = cgutils.alloca_once_value(builder, places)
    some = builder.gep(builder.bitcast(held, _BYTE.as_pointer()), [done])
    rows = builder.zext(_load(builder, some, _STEP), ir.VectorType(_LANE, _STEP))
    rows = builder.add(rows, in_every_lane(builder, first, _STEP))
    builder.store(rows, builder.bitcast(builder.gep(out, [done]), rows.type.as_pointer()), align=4)
    return mask


@hot_loop
def list_bits(masks: Bits, first: int, last: int, expected: float, out: RowList) -> int:
    """List the rows in some words, which have about `expected` each, and return how many. It may overrun."""
    # Stopping at each word's last bit would be mispredicted, so all do as much work as nearly any needs.
    usually, listed = min(int(expected + 2 * expected**0.5 + 1), 64), 0
    for word in range(first, last):
        mask, here = masks[word], pointer(out, listed)
        count = count_ones(mask)
        mask, done = _list_some(here, mask, 64 * word, 0), _STEP
        while done < usually:
            mask, done = _list_some(here, mask, 64 * word, done), done + _STEP
        while done < count:
            mask, done = _list_some(here, mask, 64 * word, done), done + _STEP
        listed += count
    return listed
