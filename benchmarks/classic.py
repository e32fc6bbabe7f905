"""AdaBoost and random forests beside scikit-learn's."""

import measure
import numpy as np
import pandas as pd
import tables
from sklearn import ensemble, tree

import ensemblekit as ek

DEEP = {"type": "tree", "max_depth": 12}
FOREST = {"learner": {"type": "tree", "max_features": "sqrt"}, "combiner": "bagging", "rounds": 100}


def cases(threads):
    deep_samme = {"learner": DEEP, "updater": "samme", "rounds": 30}
    their_samme = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=12), n_estimators=30)
    deep_r2 = {"learner": DEEP, "updater": "adaboost_r2", "rounds": 30}
    their_r2 = ensemble.AdaBoostRegressor(tree.DecisionTreeRegressor(max_depth=12), n_estimators=30)
    forest = ensemble.RandomForestClassifier(n_jobs=threads)
    stumps = {"learner": "stump", "updater": "samme", "rounds": 100}
    return [
        ("AdaBoost, 100 stumps", "dense-100000x28-2", stumps, ensemble.AdaBoostClassifier(n_estimators=100)),
        ("SAMME, 30 trees of depth 12", "dense-10000x28-5", deep_samme, their_samme),
        ("SAMME, 30 trees of depth 12", "letter", deep_samme, their_samme),
        ("AdaBoost.R2, 30 trees of depth 12", "dense-5000x10-0", deep_r2, their_r2),
        ("AdaBoost.R2, 30 trees of depth 12", "california_housing", deep_r2, their_r2),
        ("Random forest, 100 trees", "dense-100000x28-2", FOREST, forest),
        ("Random forest, 100 trees", "dense-5000x28-2", FOREST, forest),
        ("Random forest, 100 trees", "letter", FOREST, forest),
        ("Random forest, 100 trees", "adult", FOREST, forest),
    ]


def run(threads, short):
    measure.print_header(
        "Work",
        "Table",
        "Fit, s",
        "Fit, times faster",
        "Predict, times faster",
        "Accuracy or RMSE",
        "scikit-learn's",
    )
    for title, name, model, rival in cases(threads):
        if "-" in name or (name in tables.real_names() and not short):
            measure.print_row(
                title, name, *compare(tables.load(name), model, rival.set_params(random_state=0), threads)
            )


def compare(split, model, rival, threads):
    X, X_test = split.X, split.X_test
    if isinstance(X, pd.DataFrame):  # both get the plain numbers that scikit-learn needs
        X, X_test = (np.nan_to_num(pd.get_dummies(each).to_numpy(float)) for each in (X, X_test))
    task = "classification" if split.classes else "regression"
    fits = {
        "ours": lambda: ek.fit({"model": model}, X, split.y, task=task, threads=threads),
        "theirs": lambda: rival.fit(X, split.y),
    }
    fit, models = measure.best_times(fits, seconds=1.5)
    predict, answers = measure.best_times(
        {name: lambda each=each: each.predict(X_test) for name, each in models.items()}, seconds=0.5
    )
    scores = [
        np.mean(each == split.y_test) if split.classes else split.loss(each) for each in answers.values()
    ]
    ratios = [f"{each['theirs'] / each['ours']:.1f}" for each in (fit, predict)]
    return (
        f"{fit['ours']:.3g}",
        *ratios,
        *(f"{score:.3f}" if score < 100 else f"{score:,.0f}" for score in scores),
    )
