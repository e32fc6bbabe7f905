# A mixture of experts: each expert learns one region of the table, while a gate learns whose region is whose.
version: 1
model:
  learner: {type: linear, l2: 3}  # each expert sees only its share of the rows, so it is held back more
  updater: {type: em, experts: 3, gate: {type: linear, l2: 3}}
  rounds: 30                      # at most
  early_stopping: {patience: 3}   # the likelihood of the training rows goes on rising long after it helps
