import numpy as np

import ensemblekit as ek
import ensemblekit_plugins
from ensemblekit_plugins import Gradient, SammeR, Stump, Tree


def test_a_part_shows_only_the_options_that_were_changed():
    assert repr(Tree(max_depth=3, min_leaf=1)) == "Tree(max_depth=3)"
    ensemble = ek.Ensemble(learner=Stump(), updater=SammeR(learning_rate=0.5))
    assert repr(ensemble) == "Ensemble(learner=Stump(), updater=SammeR(learning_rate=0.5))"


def test_what_a_part_prints_builds_it_again():
    names = vars(ek) | vars(ensemblekit_plugins)
    for name in ("gradient_boosting", "random_forest", "cascade"):
        learner = ek.as_spec(name).model
        assert eval(repr(learner), names) == learner


def test_a_model_prints_in_a_line_and_a_tree_prints_its_splits():
    booster = ek.Ensemble(learner=Stump(), updater=Gradient(), rounds=300)
    model = ek.fit(booster, {"age": np.arange(10.0)}, np.arange(10) > 3)
    assert "300" in repr(model) and "gradient" in repr(model) and len(repr(model)) < 200
    assert "age <= 3.5" in str(model.members[0])
