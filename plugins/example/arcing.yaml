data: {target: species}
model:
  learner: {type: nearest_mean, transform: scale}
  updater: arcing
  combiner: geometric_mean
  rounds: 10
