"""Operations that Numba lacks: raw pointers, prefetching, stack arrays and atomics."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ensemblekit.kernels.checking import (
    IS_CHECKED,
    CheckedPointer,
    checked_pointer,
    checking_accesses,
    data_and_extent,
)
from ensemblekit.kernels.compiling import Function

INT64 = ir.IntType(64)


def instruction(signature: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare an operation that Numba lacks: `emit(builder, *arguments)` writes its LLVM code.

    `signature` maps the argument types to a Numba signature. An array arrives as a pointer to its data.
    """

    def declare(emit: Function) -> Function:
        def typed(_: Any, *given: Any) -> Any:
            wanted = signature(*given)

            def generate(context: Any, builder: Any, __: Any, packed: Any) -> Any:
                arguments, extents = [], {}
                for value, kind, target in zip(
                    cgutils.unpack_tuple(builder, packed[0]), given, wanted.args, strict=True
                ):
                    if isinstance(kind, types.Array | CheckedPointer):
                        data, extents[id(data)] = data_and_extent(context, builder, kind, value)
                        arguments.append(data)
                    else:
                        arguments.append(context.cast(builder, value, kind, target))
                with checking_accesses(context, builder, extents if IS_CHECKED else {}):
                    result = emit(builder, *arguments)
                if isinstance(wanted.return_type, CheckedPointer):
                    return checked_pointer(
                        context, builder, wanted.return_type, result, extents[id(arguments[0])]
                    )
                return context.get_dummy_value() if wanted.return_type == types.void else result

            return wanted.return_type(types.StarArgTuple.from_types(given)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        declared: Function = intrinsic(typed)
        return declared

    return declare


def in_every_lane(builder: Any, value: Any, lanes: int) -> Any:
    """Within an instruction, return a vector of copies of a number."""
    lane = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, lane(0))
    return builder.shuffle_vector(first, first, ir.VectorType(lane, lanes)(None))


@instruction(lambda *_: types.float64(*[types.float64] * 3))
def multiply_add(builder: Any, *terms: Any) -> Any:
    """Return a * b + c, in one step if the processor can."""
    kind = ir.FunctionType(terms[0].type, [terms[0].type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.f64"), terms)


@instruction(lambda _: types.int64(types.int64))
def trailing_zeros(builder: Any, word: Any) -> Any:
    return builder.cttz(word, ir.IntType(1)(0))


@instruction(lambda _: types.int64(types.int64))
def count_ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@instruction(lambda data, _: types.int64(data, types.int64))
def load_word(builder: Any, data: Any, at: Any) -> Any:
    """Return the eight bytes from `at`, wherever that is, as one word."""
    return builder.load(builder.bitcast(builder.gep(data, [at]), INT64.as_pointer()), align=1)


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
        array, size = context.make_array(kind)(context, builder), INT64(8)
        data = cgutils.alloca_once(builder, INT64, size=count.literal_value)
        shape = [INT64(count.literal_value)]
        context.populate_array(array, data=data, shape=shape, strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return (kind(count), generate) if isinstance(count, types.IntegerLiteral) else None


def _pointer_signature(array: Any, index: Any) -> Any:
    if getattr(array, "layout", "C") != "C":
        raise TypeError("A kernel was given an array that is not contiguous, and would read past its end.")
    return (CheckedPointer if IS_CHECKED else types.CPointer)(array.dtype)(array, types.int64)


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


@instruction(lambda *given: types.void(given[0], types.int64, types.int64))
def set_bits(builder: Any, data: Any, index: Any, bits: Any) -> None:
    """Atomically set bits in an element of an int64 array."""
    builder.atomic_rmw("or", builder.gep(data, [index]), bits, "monotonic")


@instruction(lambda *given: types.int64(given[0], types.int64))
def take_next(builder: Any, data: Any, index: Any) -> Any:
    """Atomically add one to an element of an int64 array, and return what it was."""
    return builder.atomic_rmw("add", builder.gep(data, [index]), INT64(1), "acq_rel")
