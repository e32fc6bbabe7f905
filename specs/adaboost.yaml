# AdaBoost: each member is fitted to the rows that the ones before got wrong, and votes by how well it did.
# This is SAMME, which takes any number of classes and, with two, is the classic algorithm.
version: 1
model:
  learner: {type: tree, max_leaves: 32}  # `stump` is the textbook's choice, but too weak for many classes
  updater: {type: samme, learning_rate: 0.1}  # at the textbook's rate of 1, it soon becomes far too sure
  rounds: 200
