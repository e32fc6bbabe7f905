import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real tables, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real tables are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def real_table(shared_data):
    """Gives a real table's training rows, its test rows and its target's name."""
    import pandas as pd

    index = json.loads((shared_data / "index.json").read_text())

    def read(name):
        frame, cut = pd.read_parquet(shared_data / f"{name}.parquet"), index[name]["train_rows"]
        return frame.iloc[:cut], frame.iloc[cut:], index[name]["target"]

    return read
