"""For writing compiled kernels, which release the GIL and cannot allocate. Importing this imports Numba."""

from ensemblekit.kernels.compiling import cpu_has, helper, hot_loop, inline, kernel, macro, reduction
from ensemblekit.kernels.instructions import (
    count_ones,
    follow,
    in_every_lane,
    instruction,
    load_word,
    multiply_add,
    pointer,
    prefetch,
    reference,
    set_bits,
    stack_ints,
    take_next,
    trailing_zeros,
)
from ensemblekit.kernels.memory import aligned
from ensemblekit.kernels.sharing import parallel, portion_of, share_out, shared, team

__all__ = [
    "aligned",
    "count_ones",
    "cpu_has",
    "follow",
    "helper",
    "hot_loop",
    "in_every_lane",
    "inline",
    "instruction",
    "kernel",
    "load_word",
    "macro",
    "multiply_add",
    "parallel",
    "pointer",
    "portion_of",
    "prefetch",
    "reduction",
    "reference",
    "set_bits",
    "share_out",
    "shared",
    "stack_ints",
    "take_next",
    "team",
    "trailing_zeros",
]
