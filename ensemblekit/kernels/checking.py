"""The checked mode, for debugging: with ENSEMBLEKIT_CHECKED=1, a read or write out of range ends the process.

Kernels cannot raise, since helpers run on other threads and without the GIL. So the check names the function
on standard error, and aborts. It covers arrays, pointers and the vector loads and stores of instructions.
"""

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

IS_CHECKED = os.environ.get("ENSEMBLEKIT_CHECKED") == "1"
_ADDRESS = ir.IntType(64)
Extent = tuple[Any, Any]  # the addresses of an array's first byte, and of that after its last


class CheckedPointer(types.Type):  # type: ignore[misc]
    """What `pointer` gives in this mode: it carries the extent of the array that it came from."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"checked {dtype}*")


@register_model(CheckedPointer)
class _Layout(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: CheckedPointer) -> None:
        fields = [("data", types.CPointer(kind.dtype)), ("first", types.int64), ("end", types.int64)]
        super().__init__(manager, kind, fields)


def data_and_extent(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Extent]:
    """Return the plain pointer and the extent of an array or a checked pointer."""
    if isinstance(kind, CheckedPointer):
        data, first, end = (builder.extract_value(value, k) for k in range(3))
        return data, (first, end)
    array = context.make_array(kind)(context, builder, value)
    first = builder.ptrtoint(array.data, _ADDRESS)
    return array.data, (first, builder.add(first, builder.mul(array.nitems, array.itemsize)))


def checked_pointer(context: Any, builder: Any, kind: CheckedPointer, data: Any, extent: Extent) -> Any:
    pointer = cgutils.create_struct_proxy(kind)(context, builder)
    pointer.data, (pointer.first, pointer.end) = data, extent
    return pointer._getvalue()


@contextmanager
def checking_accesses(context: Any, builder: Any, extents: dict[int, Extent]) -> Iterator[None]:
    """Check each load and store in the block whose address derives from a pointer, by `id`, in `extents`."""

    def checked(name: str, place: int) -> Callable[..., Any]:
        def access(*arguments: Any, **options: Any) -> Any:
            address = root = arguments[place]
            while isinstance(root, ir.GEPInstr | ir.CastInstr):
                root = root.operands[0]
            if id(root) in extents:
                _require_inside(context, builder, address, extents[id(root)])
            return getattr(type(builder), name)(builder, *arguments, **options)

        return access

    accesses = {"load": 0, "store": 1, "atomic_rmw": 1}  # and which argument is the address
    vars(builder).update({name: checked(name, place) for name, place in accesses.items()})
    try:
        yield
    finally:
        for name in accesses:
            delattr(builder, name)


def _require_inside(context: Any, builder: Any, address: Any, extent: Extent) -> None:
    first, after = (
        builder.ptrtoint(each, _ADDRESS) for each in (address, builder.gep(address, [_ADDRESS(1)]))
    )
    is_outside = builder.or_(
        builder.icmp_unsigned("<", first, extent[0]), builder.icmp_unsigned(">", after, extent[1])
    )
    _abort_if(context, builder, is_outside)


def _require_index(context: Any, builder: Any, index: Any, length: Any, axis: int | None = None) -> None:
    _abort_if(context, builder, builder.icmp_unsigned(">=", index, length))


def _abort_if(context: Any, builder: Any, is_outside: Any) -> None:
    with cgutils.if_unlikely(builder, is_outside):
        message = f"A kernel read or wrote out of range, in {builder.module.name}.\n"
        text, number = context.insert_const_string(builder.module, message), ir.IntType(32)
        write = ir.FunctionType(_ADDRESS, [number, text.type, _ADDRESS])
        arguments = [number(2), text, _ADDRESS(len(message))]
        builder.call(cgutils.get_or_insert_function(builder.module, write, "write"), arguments)
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "abort"), []
        )


class _Indexing(AbstractTemplate):  # type: ignore[misc]
    def generic(self, arguments: Any, _: Any) -> Any:
        pointer, _, *value = arguments
        if not isinstance(pointer, CheckedPointer):
            return None
        return (types.none if value else pointer.dtype)(pointer, types.int64, *[pointer.dtype] * len(value))


def _index(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Get an element or, given a third value, set it."""
    kind = signature.args[0]
    data, extent = data_and_extent(context, builder, kind, values[0])
    _require_inside(context, builder, address := builder.gep(data, [values[1]]), extent)
    if len(values) == 2:
        return context.unpack_value(builder, kind.dtype, address)
    context.pack_value(builder, kind.dtype, values[2], address)
    return context.get_dummy_value()


if IS_CHECKED:
    cgutils.do_boundscheck = _require_index
    for _function, _value in ((operator.getitem, ()), (operator.setitem, (types.Any,))):
        infer_global(_function)(_Indexing)
        lower_builtin(_function, CheckedPointer, types.Integer, *_value)(_index)
