data: {target: species}
model:
  learner: {type: naive_bayes, smoothing: 0.05}
  updater: arcing
  combiner: geometric_mean
  rounds: 10
