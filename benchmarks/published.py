"""Reproduce published results, and print ours beside theirs."""

import measure
import numpy as np
import tables
from sklearn.datasets import make_friedman1, make_hastie_10_2

import ensemblekit as ek

# Zhu, Rosset, Zou and Hastie, Multi-class AdaBoost (2006), table 3: test error and its standard error.
SAMME = {
    "letter": (2.3, 0.2),
    "pendigits": (2.5, 0.3),
    "satimage": (8.5, 0.6),
    "segment": (5.1, 0.5),
    "vowel": (43.3, 2.3),
}


def error(model, X, y):
    return 100 * float(np.mean(model.predict(X) != y))


def nested_spheres(draws=5):
    models = {
        "one stump": ("stump", 45.8),
        "SAMME.R, 400 stumps": ({"learner": "stump", "updater": "samme_r", "rounds": 400}, 5.8),
    }
    for title, (model, published) in models.items():
        data = (make_hastie_10_2(12_000, random_state=seed) for seed in range(draws))
        errors = [error(ek.fit({"model": model}, X[:2000], y[:2000]), X[2000:], y[2000:]) for X, y in data]
        measure.print_row(
            f"ESL 10.1, {title}",
            f"{published}%",
            f"{np.mean(errors):.1f}% ({min(errors):.1f} to {max(errors):.1f} in {draws} draws)",
        )


def samme(name):
    """As in the paper, five-fold cross-validation in the training rows chooses the number of leaves."""
    split = tables.load(name)
    folds = np.random.default_rng(0).permutation(len(split.y)) % 5

    def fit(leaves, rows):
        model = {"learner": {"type": "tree", "max_leaves": leaves}, "updater": "samme", "rounds": 600}
        return ek.fit({"model": model}, split.X[rows], split.y[rows])

    def validated(leaves):
        return sum(error(fit(leaves, folds != k), split.X[folds == k], split.y[folds == k]) for k in range(5))

    sizes = [size for size in 2 ** np.arange(1, 11) if split.classes / 2 <= size <= len(split.y) / 8]
    leaves = int(min(sizes[-5:], key=validated))
    published, spread = SAMME[name]
    ours = error(fit(leaves, folds >= 0), split.X_test, split.y_test)
    measure.print_row(
        f"SAMME on {name}, test error", f"{published}% ± {spread}", f"{ours:.1f}% ({leaves} leaves)"
    )


def drucker(draws=10):
    tree = {"type": "tree", "min_leaf": 2}
    models = [
        tree,
        {"learner": tree, "combiner": "bagging", "rounds": 75},
        {"learner": tree, "updater": "adaboost_r2", "rounds": 75},
    ]
    X_test, truth = make_friedman1(5000, random_state=draws)
    data = [make_friedman1(200, noise=1, random_state=seed) for seed in range(draws)]
    errors = [
        np.mean([(ek.fit({"model": model}, *each).predict(X_test) - truth) ** 2 for each in data])
        for model in models
    ]
    measure.print_row(
        "Drucker, Friedman 1: tree, bagging, AdaBoost.R2",
        "each better than the last",
        "squared errors " + ", ".join(f"{each:.2f}" for each in errors),
    )


def viola_jones():
    split = tables.load("mammography")
    model = ek.fit("rejection_cascade", split.X, split.y)
    history, updater = model.history, model.ensemble.recipe.updater
    recall, passed = history["recall"].min(), history["false_positives"].max()
    targets = f"each stage: held-out recall at least {updater.recall}, "
    targets += f"false positives at most {updater.false_positives}"
    reached = f"{len(history)} stages: least recall {recall:.3f}, most false positives {passed:.3f}"
    measure.print_row("Viola and Jones, on mammography", targets, reached)


if __name__ == "__main__":
    measure.print_header("Result", "Published", "ensemblekit")
    nested_spheres()
    drucker()
    if tables.real_names():
        viola_jones()
        for table in SAMME:
            samme(table)
