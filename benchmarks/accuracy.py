"""`auto` beside CatBoost, LightGBM and XGBoost, all with their defaults: held-out loss, and time to fit."""

import sys
import time
import warnings

import catboost
import lightgbm
import measure
import tables
import xgboost

import ensemblekit as ek

MOST_ROWS = 20_000  # to train on


def ours(spec, split):
    return ek.fit(spec, split.X, split.y, task="classification" if split.classes else "regression")


def with_catboost(split):
    kind = catboost.CatBoostClassifier if split.classes else catboost.CatBoostRegressor
    return kind(verbose=0, allow_writing_files=False).fit(
        as_text(split.X), split.y, list(split.X.select_dtypes("category"))
    )


def as_text(X):
    """CatBoost refuses a missing category."""
    return X.assign(
        **{name: X[name].cat.add_categories("?gap").fillna("?gap") for name in X.select_dtypes("category")}
    )


LIBRARIES = {
    "CatBoost": with_catboost,
    "`auto`": lambda split: ours("auto", split),
    "`gradient_boosting`": lambda split: ours("gradient_boosting", split),
    "LightGBM": lambda split: (lightgbm.LGBMClassifier if split.classes else lightgbm.LGBMRegressor)(
        verbose=-1
    ).fit(split.X, split.y),
    "XGBoost": lambda split: (xgboost.XGBClassifier if split.classes else xgboost.XGBRegressor)(
        enable_categorical=True
    ).fit(split.X, split.y),
}


def compare(names):
    ratios, seconds = {name: [] for name in LIBRARIES}, dict.fromkeys(LIBRARIES, 0.0)
    measure.print_header("Table", "CatBoost's loss", *list(LIBRARIES)[1:])
    for table in tables.real_names(names):
        split, losses = tables.load(table), {}
        split.X, split.y = split.X.iloc[:MOST_ROWS], split.y[:MOST_ROWS]
        for name, fit in LIBRARIES.items():
            start = time.perf_counter()
            model = fit(split)
            seconds[name] += time.perf_counter() - start
            print(table, name, f"{time.perf_counter() - start:.2f} s", file=sys.stderr)
            rows = as_text(split.X_test) if name == "CatBoost" else split.X_test
            losses[name] = split.loss((model.predict_proba if split.classes else model.predict)(rows))
            ratios[name].append(losses[name] / losses["CatBoost"])
        measure.print_row(
            table, f"{losses['CatBoost']:,.5g}", *(f"{each[-1]:.3f}" for each in list(ratios.values())[1:])
        )
    others = list(LIBRARIES)[1:]
    measure.print_row(
        "**geometric mean**", "", *(f"**{measure.geometric_mean(ratios[name]):.3f}**" for name in others)
    )
    measure.print_row(
        f"wins, of {len(ratios['CatBoost'])}",
        "",
        *(sum(ratio < 1 for ratio in ratios[name]) for name in others),
    )
    measure.print_row(
        "total time to fit",
        f"{seconds['CatBoost']:.0f} s",
        *(f"{seconds[name] / seconds['CatBoost']:.2f}" for name in others),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ek.DataWarning)
    for warm_up in ("segment", "abalone", "credit_g"):
        ours("auto", tables.load(warm_up))
    compare(tables.UNSEEN)
    compare(tables.TUNED_ON)
