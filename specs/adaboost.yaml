# AdaBoost: each member is fitted to the rows that the ones before got wrong, and votes by how well it did.
# This is SAMME, which takes any number of classes and, with two, is the classic algorithm.
version: 1
model:
  learner: {type: tree, max_leaves: 8}  # `stump` is the textbook's choice, but too weak for many classes
  updater: samme
  rounds: 300
