"""For writing compiled kernels, which release the GIL and cannot allocate. Importing this imports Numba."""

from ensemblekit.kernels.compiling import helper, hot_loop, inline, kernel, macro, reduction
from ensemblekit.kernels.instructions import (
    follow,
    instruction,
    pointer,
    prefetch,
    reference,
    stack_ints,
    take_next,
)
from ensemblekit.kernels.sharing import parallel, share_of, share_out, shared
from ensemblekit.threads import team

__all__ = [
    "follow",
    "helper",
    "hot_loop",
    "inline",
    "instruction",
    "kernel",
    "macro",
    "parallel",
    "pointer",
    "prefetch",
    "reduction",
    "reference",
    "share_of",
    "share_out",
    "shared",
    "stack_ints",
    "take_next",
    "team",
]
