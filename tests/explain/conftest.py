import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def mixed():
    """Numbers with gaps, categories, a date and a useless column, with three kinds of target."""
    random, rows = np.random.default_rng(0), 400
    frame = pd.DataFrame(
        {
            "size": random.normal(size=rows),
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            "colour": random.choice(["red", "green", "blue", "grey", None], rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D"),
            "constant": 1.0,
        }
    )
    number = (
        2 * frame["size"]
        + frame["gappy"].fillna(1) * (frame["colour"] == "red")
        + frame["colour"].isin(["red", "blue"])
        + (frame["day"].dt.month > 6)
        + random.normal(0, 0.5, rows)
    ).to_numpy()
    targets = {
        "number": number,
        "two": np.where(number > 1, "yes", "no"),
        "three": np.array(["low", "mid", "top"])[np.digitize(number, [0, 2])],
    }
    return frame.drop(columns="constant").assign(noise=random.random(rows)), targets
