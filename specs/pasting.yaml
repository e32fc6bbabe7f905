# Pasting: each tree is fitted to a small share of the rows, drawn without replacement. Quick on large tables.
version: 1
model:
  learner: tree
  updater: {type: bootstrap, replace: false, row_share: 0.3}
  rounds: 100
