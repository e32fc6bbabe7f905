"""Time ensemblekit beside its rivals, and print the tables of docs/performance.md."""

import argparse
import importlib
import os
from importlib.metadata import version

import measure

SECTIONS = ["boosting", "classic", "overheads", "screening", "scaling"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {SECTIONS}; by default all")
    parser.add_argument("--short", action="store_true", help="use a few of the tables")
    parser.add_argument(
        "--no-avx512", action="store_true", help="compile our kernels for AVX2, and hold NumPy to it"
    )
    arguments = parser.parse_args()
    if arguments.no_avx512:
        os.environ |= {
            "NUMBA_CPU_NAME": "haswell",
            "NUMBA_CPU_FEATURES": "",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        }

    from ensemblekit.base.threads import default_threads

    versions = ", ".join(
        f"{name} {version(name)}" for name in ("numba", "lightgbm", "catboost", "scikit-learn")
    )
    rival = importlib.import_module("xgboost").__version__
    print(f"{default_threads()} threads of {measure.hardware()}; {versions}, xgboost {rival}")
    for section in arguments.sections or SECTIONS:
        importlib.import_module(section).run(default_threads(), arguments.short)
