import os
import subprocess
import sys

import pytest

KERNELS = """
import sys
import numpy as np
from ensemblekit.kernels import helper, kernel, load_word, parallel, pointer

@helper
def by_index(values, at):
    return values[at]

@helper
def by_pointer(values, at):
    further = pointer(pointer(values, 4), -3)
    further[at - 1] = 1
    return further[at - 1]

@helper
def by_vector(values, at):
    return load_word(pointer(values, 0), at - 7)

@parallel
def reach(portion, portions, values, how, at):
    if portion == portions - 1:
        if how == 0:
            values[0] = by_index(values, at)
        else:
            values[0] = by_pointer(values, at) if how == 1 else by_vector(values, at)

values = np.zeros(32, np.uint8)[:16]
reach(2, values, int(sys.argv[1]), 15)
print("in range", flush=True)
reach(2, values, int(sys.argv[1]), 16)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (path := tmp_path_factory.mktemp("checked")).joinpath("some_kernels.py").write_text(KERNELS)
    return path


@pytest.mark.skipif(os.name == "nt", reason="it reports through POSIX's `write`")
@pytest.mark.parametrize(("how", "name"), [(0, "by_index"), (1, "by_pointer"), (2, "by_vector")])
def test_one_element_too_far_fails_loudly_only_when_checked(folder, how, name):
    def run(checked):
        environment = os.environ | {"ENSEMBLEKIT_CHECKED": checked}
        command = [sys.executable, "some_kernels.py", str(how)]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    assert run("0").returncode == 0
    failed = run("1")
    assert failed.returncode != 0 and failed.stdout == "in range\n"
    assert "out of range" in failed.stderr and name in failed.stderr
