from ensemblekit_example import Arcing, Expectile, GeometricMean, NearestMean

from ensemblekit import testing


def test_loss():
    testing.check_loss(Expectile())


def test_learner():
    testing.check_learner(NearestMean())


def test_updater():
    testing.check_updater(Arcing())


def test_combiner():
    testing.check_combiner(GeometricMean())
