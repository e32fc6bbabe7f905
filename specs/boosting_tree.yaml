# The boosting tree: from zero, fit a tree to the residuals and add it.
# For classes the loss is exponential and the trees vote, which is AdaBoost.
version: 1
model:
  learner: {type: tree, max_depth: 3}
  updater: {type: stagewise, learning_rate: 0.2}  # the textbook's rate is 1, which overfits sooner
  combiner: {type: sum, temperature: fitted}  # for classes: the plain sum is too sure; this changes no label
  rounds: 200
