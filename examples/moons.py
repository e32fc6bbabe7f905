"""Draw real AdaBoost's decision boundary on two noisy half-moons, round by round.

python examples/moons.py docs/moons.png
"""

import sys

from sklearn.datasets import make_moons
from sklearn.model_selection import train_test_split

import ensemblekit as ek
from ensemblekit import plots
from ensemblekit_plugins import SammeR, Stump

X, y = make_moons(500, noise=0.30, random_state=42)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=42)
model = ek.fit(ek.Ensemble(learner=Stump(), updater=SammeR(learning_rate=0.5), rounds=100), X_train, y_train)

figure = plots.boundary(model, X_test, y_test, rounds=[1, 3, 10, 100])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "moons.png", dpi=100)
