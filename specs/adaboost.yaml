# AdaBoost: each member is fitted to the rows that the ones before got wrong, and votes by how well it did.
# This is SAMME, which takes any number of classes and, with two, is the classic algorithm.
version: 1
model:
  # `stump` is the textbook's choice, but too weak for many classes. A tree that fits every row would end the fit.
  learner: {type: tree, max_leaves: 16, min_leaf: 5, max_features: 0.5}
  updater: {type: samme, learning_rate: 0.1}  # at the textbook's rate of 1, it soon becomes far too sure
  combiner: {type: sum, temperature: fitted}  # the plain sum is too sure; this changes no label
  rounds: 300
