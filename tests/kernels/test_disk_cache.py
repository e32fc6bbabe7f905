import os
import subprocess
import sys

import pytest

KERNELS = """
import numpy as np
from ensemblekit.kernels import kernel

@kernel
def first(values):
    return values[0] + 1

assert first(np.ones(1)) == 2 and first(np.arange(4, 6)) == 5
print(sum(first.stats.cache_hits.values()))
"""


@pytest.fixture
def hits(tmp_path):
    (tmp_path / "some_kernels.py").write_text(KERNELS)

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return int(
            subprocess.check_output([sys.executable, "some_kernels.py"], cwd=tmp_path, env=environment)
        )

    assert run() == 0
    return run


def test_the_cache_follows_the_source_and_not_its_time(hits, tmp_path):
    os.utime(tmp_path / "some_kernels.py", (1e9, 1e9))
    assert hits() == 2
    (tmp_path / "other_kernels.py").write_text("# a callee")
    assert hits() == 0


@pytest.mark.parametrize("damage", ["emptied", "altered", "swapped"])
def test_a_damaged_file_is_a_miss_and_is_replaced(hits, tmp_path, damage):
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files]
    for path, own, other in zip(files, contents, contents[::-1], strict=True):
        path.write_bytes(
            {"emptied": b"", "altered": own[:900] + b"junk" + own[904:], "swapped": other}[damage]
        )
    assert len(files) == 2 and hits() == 0 and hits() == 2
