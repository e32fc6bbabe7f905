# Random subspaces: every tree sees all the rows, but only its own half of the columns.
version: 1
model:
  learner: tree
  updater: {type: bootstrap, replace: false, column_share: 0.5}
  rounds: 100
