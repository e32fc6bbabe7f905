"""What the grower's kernels take. Numba infers the types, so these only tell a reader each dtype and shape.

A pointer is what `ensemblekit.kernels.pointer` gives. A record is one element of a dtype in `layout_kernels`.
"""

from typing import Annotated, Any

Rules = Annotated[Any, "a RULES record"]
Growth = Annotated[Any, "a GROWTH record"]
Node = Annotated[Any, "a NODE record"]
Nodes = Annotated[Any, "NODE (nodes)"]
Column = Annotated[Any, "a COLUMN record"]
Context = Annotated[Any, "a reference to (Rules, Data, Grown of one tree, Work)"]
Board = Annotated[Any, "int64 (threads, BOARD_WIDTH), on which work is posted"]

Sums = Annotated[Any, "pointer to int64 (width): one set of sums"]
Histogram = Annotated[Any, "pointer to int64 (bins, width): a set of sums for each bin, or each up to it"]
Entries = Annotated[Any, "pointer to int64 (rows, entry size): listed rows, in the units of the sums"]
RowList = Annotated[Any, "pointer to uint32 (rows): positions in the store"]
Codes = Annotated[Any, "pointer to uint8 or uint16: a stored code for each row of the store"]
Bits = Annotated[Any, "pointer to int64 (words): a bit for each row, bin or column"]
IntPointer = Annotated[Any, "pointer to integers"]
FloatPointer = Annotated[Any, "pointer to float32 or float64"]
Leaves = Annotated[Any, "pointer to uint8 or int32: a leaf for each row"]

Pair = tuple[int, int]  # two sibling nodes, the smaller first; a value and a weight; or the ends of a range
Wanted = tuple[bool, bool]  # which of two siblings are to be searched
Test = tuple[
    bool, Bits, int, int
]  # whether a split is by a set; the set; or else the lowest code and the span
Scales = tuple[int, int, float, float]  # the kind of target, `count_bits`, and the scales of value and weight
Decoded = tuple[Codes, bool, Codes]  # a column's codes, whether its unit has others, and then each code's bin
