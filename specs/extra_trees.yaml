# Extremely randomised trees: every tree sees all the rows, and each split tries random thresholds.
version: 1
model:
  learner: {type: tree, splitter: random, max_features: 0.5}
  updater: {type: bootstrap, replace: false}
  rounds: 200
