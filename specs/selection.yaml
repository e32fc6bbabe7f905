# Greedy selection: fit many candidates, and average only those that help on held-out rows.
version: 1
model:
  combiner: {type: selection, steps: 25, folds: 5}
  learner:
    - linear
    - {type: linear, transform: [random_features], scaling: none, l2: 0.03}
    - {type: knn, neighbours: 10}
    - {learner: {type: tree, max_features: 0.33}, combiner: bagging, rounds: 100}
    - {learner: {type: tree, max_leaves: 16, min_leaf: 10, l2: 1}, updater: gradient, rounds: 100}
