import itertools

import numpy as np
import pandas as pd
import pytest

from ensemblekit.data import DataOptions, read_training
from ensemblekit.data.sources import delimited, quick
from ensemblekit.table.targets import KINDS


@pytest.fixture
def read():
    def read(data, target="y", kinds=KINDS, given=None, **options):
        named = isinstance(target, str | None)
        given = (given or {}) | ({} if named else {"target": target})
        return read_training(data, DataOptions(target=target if named else None, **options), given, kinds)

    return read


@pytest.fixture
def file(tmp_path):
    numbers = itertools.count()

    def file(content, encoding="utf-8", suffix="csv"):
        path = tmp_path / f"t{next(numbers)}.{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return file


@pytest.fixture(params=["python", "kernel"])
def either_reader(request, monkeypatch):
    """Run a test twice: once as it is, and once with small files treated as large ones."""
    if request.param == "kernel":
        monkeypatch.setattr(delimited, "SMALL_BYTES", 0)
        monkeypatch.setattr(delimited, "CHUNK_BYTES", 1500)
        monkeypatch.setattr(quick, "SHARE_BYTES", 600)


@pytest.fixture
def orders():
    random, rows = np.random.default_rng(0), 60
    frame = pd.DataFrame(
        {
            "city": random.choice(["Zürich", "São Paulo", "Paris, TX", 'Köln "Süd"'], rows),
            "zip": random.choice(["00123", "10115", "02134"], rows),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(400, size=rows), "D"),
            "price": (random.random(rows) * 5000).round(2),
            "visits": random.integers(-5, 3000, rows),
            "member": random.random(rows) > 0.5,
            "y": random.choice(["yes", "no"], rows),
        }
    )
    frame.loc[3, ["price", "day"]] = None
    frame.loc[5, "city"] = None
    return frame


@pytest.fixture
def assert_same():
    def assert_same(one, other):
        assert one.schema.features == other.schema.features
        np.testing.assert_array_equal(one.table.matrix(), other.table.matrix())
        np.testing.assert_array_equal(one.target.values, other.target.values)
        np.testing.assert_array_equal(one.schema.classes, other.schema.classes, strict=True)
        assert one.fingerprint == other.fingerprint

    return assert_same
