# A mixture of experts: each expert learns one region of the table, while a gate learns whose region is whose.
version: 1
model:
  learner: linear
  updater: {type: em, experts: 3, gate: linear}
  rounds: 30  # at most: it stops when the likelihood settles
