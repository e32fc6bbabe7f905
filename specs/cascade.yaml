# A confidence cascade: a cheap model answers the rows that it is sure of, and passes the rest to a costly one.
version: 1
model:
  combiner:
    type: cascade
    confidence: 0.95  # or `accuracy_loss: 0.005`, to fit the threshold
    folds: 3  # so that each stage's share and accuracy are measured on held-out rows
  learner:
    - linear
    - {learner: {type: tree, max_features: sqrt}, combiner: bagging, rounds: 200}
