"""Compose parts in Python. This file passes `mypy --strict`."""

import numpy as np

import ensemblekit as ek
from ensemblekit.sklearn import EnsembleClassifier
from ensemblekit_plugins import Bagging, Gradient, Linear, SammeR, Scale, Stacking, Stump, Tree

random = np.random.default_rng(0)
X = random.normal(size=(1000, 5))
y = (X**2).sum(axis=1) > 4.35

adaboost = ek.Ensemble(learner=Stump(), updater=SammeR(learning_rate=0.5), rounds=100)
forest = ek.Ensemble(learner=Tree(max_features="sqrt"), combiner=Bagging(), rounds=50)
booster = ek.Ensemble(
    learner=Tree(max_leaves=8),
    updater=Gradient(learning_rate=0.2),
    rounds=200,
    early_stopping=ek.EarlyStopping(patience=10),
)
stack = ek.Ensemble(learner=[adaboost, forest, booster, Linear(transform=[Scale()])], combiner=Stacking())


def show(progress: ek.Progress) -> None:
    print(f"fitted {progress.round} of {progress.rounds}")


model: ek.TrainedModel = ek.fit(stack, X[:700], y[:700], callbacks=[show])
print(ek.evaluate(model, X[700:], y[700:]))

estimator = EnsembleClassifier(adaboost).fit(X[:700], y[:700])
print("AdaBoost alone:", (estimator.predict(X[700:]) == y[700:]).mean())
