"""The benchmarks' tables: generated ones, and real ones if a folder of them is at hand."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

REAL = Path(__file__).resolve().parents[2] / "shared" / "data"
EXPOSURES = {"car_insurance_claims": "exposure", "fremtpl2_freq": "Exposure"}
# The recipe of `auto` was chosen on the first list. It had met none of the second.
TUNED_ON = """letter satimage pendigits optdigits segment vowel spambase adult bank_marketing credit_g
    mammography california_housing abalone bike_sharing_hourly car_insurance_claims""".split()  # noqa: SIM905
UNSEEN = """amazon_access heloc credit_default give_me_credit diabetes_readmission online_shoppers
    airline_satisfaction coupon hr_job_change telco_churn hotel_cancellation lending_club polish_bankruptcy
    king_county_houses miami_housing wine_quality concrete protein cps_wages medical_charges
    student_dropout""".split()  # noqa: SIM905
LARGE = ["fremtpl2_freq", "covertype_binary"]


@dataclass
class Split:
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray
    classes: int  # 0 for regression

    def loss(self, outputs):
        """Return the held-out log loss of (rows, classes) probabilities, or the RMSE of numbers."""
        if not self.classes:
            return float(np.sqrt(np.mean((outputs - self.y_test) ** 2)))
        return float(-np.log(outputs[np.arange(len(outputs)), self.y_test].clip(1e-15)).mean())


def real_names(names=(*TUNED_ON, *LARGE)):
    """Return these real tables' names, or none if the tables are not at hand."""
    return list(names) if REAL.is_dir() else []


def load(name):
    """Return a real table, or generate one named like `dense-100000x28-2`: form, shape and classes."""
    if match := re.fullmatch(r"(dense|onehot|categorical|gaps)-(\d+)x(\d+)-(\d+)", name):
        return generate(match[1], *map(int, match.groups()[1:]))
    facts = json.loads((REAL / "index.json").read_text())[name]
    X = pd.read_parquet(REAL / f"{name}.parquet")
    y, classes = X.pop(facts["target"]).to_numpy(), 0
    if facts["task"] in ("binary", "multiclass"):
        labels, y = np.unique(y, return_inverse=True)
        classes = len(labels)
    X = X.astype({column: "category" for column in X if not pd.api.types.is_numeric_dtype(X[column])})
    X.columns = [
        re.sub(r"\W", "_", column) + f"_{j}" for j, column in enumerate(X)
    ]  # rivals refuse some names
    cut = facts["train_rows"]
    y = y if classes else y.astype(float)
    return Split(X.iloc[:cut], y[:cut], X.iloc[cut:], y[cut:], classes)


def generate(form, rows, columns, classes):
    random = np.random.default_rng(0)
    total = rows + min(max(rows // 5, 20_000), 200_000)
    X = random.standard_normal((total, columns), np.float32)
    effects = X
    if form == "categorical":  # every other column, with 3 to 200 categories of unequal sizes
        X, effects = pd.DataFrame(X).add_prefix("x"), X.copy()
        for j in range(0, columns, 2):
            size = (3, 8, 20, 50, 200)[j // 2 % 5]
            codes = (random.random(total) ** 2 * size).astype(int)
            X[f"x{j}"] = pd.Categorical.from_codes(codes, [f"c{k}" for k in range(size)])
            effects[:, j] = random.standard_normal(size)[codes]
    elif form == "onehot":  # four numbers, then groups of 20 indicators
        starts = range(4, columns, 20)
        effects = X[:, : 4 + len(starts)].copy()
        for group, start in enumerate(starts):
            size = min(20, columns - start)
            codes = (random.random(total) ** 2 * size).astype(int)
            X[:, start : start + size] = codes[:, None] == np.arange(size)
            effects[:, 4 + group] = random.standard_normal(size)[codes]

    used = effects[:, :20]
    scores = np.empty((total, classes if classes > 2 else 1))
    for k in range(scores.shape[1]):
        a, b, c, d = (used[:, j] for j in random.permutation(used.shape[1])[:4])
        scores[:, k] = (
            used @ random.normal(0, 1.5 / used.shape[1] ** 0.5, used.shape[1])
            + a * b
            + np.sin(2 * c)
            + abs(d)
        )
    if classes > 2:
        y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    else:
        y = scores[:, 0] + random.logistic(size=total)
        y = (y > np.median(y)).astype(int) if classes else y
    if form == "gaps":
        X[random.random(X.shape, np.float32) < 0.3] = np.nan
    return Split(X[:rows], y[:rows], X[rows:], y[rows:], classes)
