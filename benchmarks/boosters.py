"""Each library's gradient booster at the same rounds, leaves and rate, behind one interface.

A booster is a function of a `Split` and a thread count. It returns a function from rows to outputs, and the
library's lightest call for an array.
"""

import numpy as np

ROUNDS, LEAVES, RATE, MIN_LEAF = 100, 31, 0.1, 20


def two_columns(outputs, split):
    return np.column_stack([1 - outputs, outputs]) if split.classes == 2 else outputs


def ours(split, threads, loss=None):
    import ensemblekit as ek

    model = {
        "learner": {"type": "tree", "max_leaves": LEAVES, "min_leaf": MIN_LEAF},
        "loss": loss or ("log" if split.classes else "squared"),
        "updater": {"type": "gradient", "learning_rate": RATE},
        "rounds": ROUNDS,
    }
    fitted = ek.fit({"model": model}, split.X, split.y, threads=threads)
    predict = fitted.predict_proba if split.classes else fitted.predict
    return predict, predict


def lightgbm(split, threads, **more):
    import lightgbm

    objective = {0: "regression", 2: "binary"}.get(split.classes, "multiclass")
    options = {
        "objective": objective,
        "num_leaves": LEAVES,
        "learning_rate": RATE,
        "min_data_in_leaf": MIN_LEAF,
    }
    options |= {"num_class": split.classes if split.classes > 2 else 1, "num_threads": threads, "verbose": -1}
    booster = lightgbm.train(options | more, lightgbm.Dataset(split.X, split.y), ROUNDS)
    return lambda X: two_columns(booster.predict(X), split), booster.predict


def lightgbm_quantised(split, threads):
    return lightgbm(split, threads, use_quantized_grad=True)


def xgboost(split, threads):
    import xgboost

    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(split.classes, "multi:softprob")
    options = {"objective": objective, "max_leaves": LEAVES, "max_depth": 0, "grow_policy": "lossguide"}
    options |= {"eta": RATE, "nthread": threads} | ({"num_class": split.classes} if split.classes > 2 else {})
    data = xgboost.QuantileDMatrix(split.X, split.y, enable_categorical=True, nthread=threads)
    booster = xgboost.train(options, data, ROUNDS)
    return lambda X: two_columns(booster.inplace_predict(X), split), booster.inplace_predict


def catboost(split, threads):
    import catboost

    categories = list(split.X.select_dtypes("category")) if hasattr(split.X, "columns") else []

    def without_gaps(X):  # it refuses a missing category
        gappy = [name for name in categories if X[name].hasnans]
        return (
            X.assign(**{name: X[name].cat.add_categories("?gap").fillna("?gap") for name in gappy})
            if gappy
            else X
        )

    kind = catboost.CatBoostClassifier if split.classes else catboost.CatBoostRegressor
    # Its trees are symmetric, so depth 5 gives 32 leaves.
    model = kind(
        iterations=ROUNDS,
        depth=5,
        learning_rate=RATE,
        thread_count=threads,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(without_gaps(split.X), split.y, cat_features=categories)
    predict = model.predict_proba if split.classes else model.predict
    return lambda X: predict(without_gaps(X)), lambda X: predict(X, thread_count=1)


def sklearn(split, threads):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if split.classes else HistGradientBoostingRegressor
    model = kind(
        max_iter=ROUNDS,
        max_leaf_nodes=LEAVES,
        learning_rate=RATE,
        min_samples_leaf=MIN_LEAF,
        early_stopping=False,
    )
    model.fit(split.X, split.y)
    predict = model.predict_proba if split.classes else model.predict
    return predict, predict


BOOSTERS = {each.__name__: each for each in (ours, lightgbm, lightgbm_quantised, xgboost, catboost, sklearn)}
