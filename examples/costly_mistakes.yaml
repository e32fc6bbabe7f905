# AdaBoost with honest probabilities, and labels for a user to whom a missed Chinstrap costs five other mistakes.
version: 1
data: {target: species}
model:
  combiner: {type: threshold, costs: {Chinstrap: 5}, folds: 3}
  learner:
    combiner: {type: calibrated, folds: 3}
    learner: {learner: stump, updater: samme, rounds: 50}
