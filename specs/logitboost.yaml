# LogitBoost: Newton steps on the log loss, which gives better probabilities than AdaBoost's exponential one.
version: 1
model:
  learner: {type: tree, max_leaves: 4, min_leaf: 5}
  updater: {type: logitboost, learning_rate: 0.3}
  rounds: 1000
  early_stopping: {patience: 30}
