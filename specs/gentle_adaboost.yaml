# Gentle AdaBoost, for two classes: each step is at most one, so mislabelled rows do less harm.
version: 1
model:
  learner: {type: tree, max_leaves: 4, min_leaf: 5}
  updater: {type: gentle, learning_rate: 0.2}
  combiner: {type: sum, temperature: fitted}  # the plain sum is too sure; this changes no label
  rounds: 300
