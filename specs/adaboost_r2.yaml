# AdaBoost.R2, for numbers: rows with large errors are drawn more often, and the members' weighted median answers.
version: 1
model:
  learner: {type: tree, min_leaf: 2}
  updater: adaboost_r2
  rounds: 100
