"""We override some of Numba's private methods. A new Numba that stopped calling one would fail silently."""

import os
import subprocess
import sys

PROGRAM = """
import inspect
import numpy as np
from numba.core import caching
from ensemblekit.kernels import compiling, disk_cache, follow, helper, instructions, kernel, reference

uncalled = set()

def watched(name, method):
    uncalled.add(name)
    return lambda *given, **options: uncalled.discard(name) or method(*given, **options)

for module in (compiling, disk_cache, instructions):
    for cls in vars(module).values():
        if inspect.isclass(cls) and cls.__module__ == module.__name__:
            for name, member in list(vars(cls).items()):
                if isinstance(member, property):
                    setattr(cls, name, property(watched(f"{cls.__name__}.{name}", member.fget)))
                elif inspect.isfunction(member):
                    setattr(cls, name, watched(f"{cls.__name__}.{name}", member))
assert {"_Unbuilt._optimize_final_module", "_FilePerKey.load", "_ReadOnly.ensure_cache_path"} <= uncalled

@helper
def first(held):
    return follow(held)[0]

def through_a_helper(values):
    return first(reference(values))

def refuse(locator):
    raise PermissionError

assert kernel(through_a_helper)(np.ones(1)) == 1
for locator in caching.FunctionCache._impl_class._locator_classes:
    locator.ensure_cache_path = refuse
assert (again := kernel(through_a_helper))(np.ones(1)) == 1 and sum(again.stats.cache_hits.values()) == 1
print(*uncalled)
"""


def test_every_method_that_we_override_is_called(tmp_path):
    (tmp_path / "some_kernels.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    uncalled = subprocess.check_output([sys.executable, "some_kernels.py"], cwd=tmp_path, env=environment)
    assert uncalled.split() == []
