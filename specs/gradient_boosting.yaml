# Gradient boosting: each tree corrects the ones before it. The usual first choice for a table.
# The loss is `log` for classes and `squared` for numbers, unless you name another.
version: 1
model:
  # With many classes, `vector_leaves` grows one tree a round for them all, which overfits less than one each.
  learner: {type: tree, max_leaves: 31, min_leaf: 10, max_features: 0.5, vector_leaves: true}
  updater: {type: gradient, learning_rate: 0.08}
  rounds: 2000                    # at most
  early_stopping: {patience: 30}  # held-out rows choose the number, and then all the rows are fitted
