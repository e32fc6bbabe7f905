# The best model with no tuning. Four unlike learners are each fitted on five folds and stop early on their own
# held-out rows; the folds' models are averaged, and the averages pooled by how well they did on those rows.
# For a time budget, add `time_limit: SECONDS` under `model`, or pass --set model.time_limit=SECONDS.
version: 1
model:
  combiner: {type: pool, folds: 5}
  updater: {type: each, refit: false}
  learner:
    # Boosted trees, which are hard to beat on sharp edges, categories and columns of no use.
    - learner: {type: tree, max_leaves: 31, min_leaf: 5, max_features: 0.5, vector_leaves: true}
      updater: {type: gradient, learning_rate: 0.08}
      rounds: 1200
      early_stopping: {patience: 25}
    # A small neural network, for smooth surfaces and many classes.
    - mlp
    # Boosted trees with random thresholds, which are smoother and do better on few rows.
    - learner: {type: tree, splitter: random, max_leaves: 40, min_leaf: 5, max_features: 0.4, vector_leaves: true}
      updater: {type: gradient, learning_rate: 0.15}
      rounds: 600
      early_stopping: {patience: 20}
    # A linear model, for tables with little signal.
    - linear
