# Members that differ because their rows do: by luck in the first ensemble, and by design in the second.
version: 1
data: {target: species}
model:
  combiner: mean
  learner:
    - {learner: tree, updater: bootstrap, rounds: 50}  # draws with replacement, and an unstable learner
    - {learner: {type: tree, max_depth: 2}, updater: samme, rounds: 50}  # more weight on the mistakes
