"""A small neural network, made to learn much in a few hundred steps on one core.

The smooth clipping and the learnt scale of each input follow RealMLP (Holzmüller, Grinsztajn and Steinwart
2024), the ramps follow Gorishniy, Rubachev and Babenko (2022), and the whitened gradients, Benzing (2022).
"""

from ensemblekit_plugins.learners.mlp.learner import Mlp

__all__ = ["Mlp"]
