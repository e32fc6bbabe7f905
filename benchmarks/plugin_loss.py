"""Losses as a plugin author would write them, in plain NumPy."""

import numpy as np

import ensemblekit as ek


class NumpyLog(ek.Loss):
    kinds = ("classification",)

    def value(self, y, scores):
        return np.logaddexp(0, scores) - y * scores

    def gradient(self, y, scores):
        return self.link(scores) - y

    def link(self, scores):
        return 1 / (1 + np.exp(-scores))


class NumpyLogWithHessian(NumpyLog):
    def hessian(self, y, scores):
        probabilities = self.link(scores)
        return probabilities * (1 - probabilities)
