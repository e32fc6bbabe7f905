# Real AdaBoost (SAMME.R): members add their log-probabilities in place of votes, so fewer rounds are needed.
version: 1
model:
  learner: {type: tree, max_leaves: 16, l2: 5}  # l2 keeps a pure leaf from being infinitely sure
  updater: {type: samme_r, learning_rate: 0.05}
  combiner: {type: sum, temperature: fitted}  # the plain sum is too sure; this changes no label
  rounds: 200
