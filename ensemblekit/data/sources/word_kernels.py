"""Working on text a 64-bit word at a time.

A cell's place in the text is its span: its start, shifted by `SIZE_BITS`, plus its size.
"""

from typing import Any

from llvmlite import ir
from numba import types

from ensemblekit.kernels import in_every_lane, instruction

SIZE_BITS = 24
SIZE_MASK = (1 << SIZE_BITS) - 1
PADDING = 64  # bytes that must follow the text, since it is loaded that many at a time

_WORD, _WIDE = ir.IntType(64), ir.IntType(128)


@instruction(lambda *_: types.int64(types.int64, types.int64))
def high_product(builder: Any, a: Any, b: Any) -> Any:
    """Return the upper word of the product of two unsigned words."""
    product = builder.mul(builder.zext(a, _WIDE), builder.zext(b, _WIDE))
    return builder.trunc(builder.lshr(product, _WIDE(64)), _WORD)


@instruction(lambda _: types.int64(types.int64))
def leading_zeros(builder: Any, word: Any) -> Any:
    return builder.ctlz(word, ir.IntType(1)(0))


@instruction(lambda text, *_: types.int64(text, types.int64, types.uint8))
def find_byte(builder: Any, text: Any, at: Any, byte: Any) -> Any:
    """Return a bit for each of the 64 bytes from `at`, which is set where it equals `byte`."""
    kind = ir.VectorType(byte.type, 64)
    block = builder.load(builder.bitcast(builder.gep(text, [at]), kind.as_pointer()), align=1)
    return builder.bitcast(builder.icmp_unsigned("==", block, in_every_lane(builder, byte, 64)), _WORD)
