# Stacking: a linear model learns how to weigh the members, from their outputs for rows that they had not seen.
version: 1
model:
  combiner: {type: stacking, learner: {type: linear, l2: 10}, folds: 5}
  learner:
    - linear
    - {type: knn, neighbours: 10}
    - {learner: {type: tree, max_features: 0.33}, combiner: bagging, rounds: 100}
    - {learner: {type: tree, max_leaves: 16, min_leaf: 10, l2: 1}, updater: gradient, rounds: 100}
