# Bagging: fully grown trees, each fitted to rows drawn with replacement, and averaged.
version: 1
model:
  learner: tree
  combiner: bagging
  rounds: 100
