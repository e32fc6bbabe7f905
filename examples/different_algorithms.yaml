# Members that differ because their algorithms do: each makes its own kind of mistake.
version: 1
data: {target: species}
model:
  combiner: vote
  learner:
    - linear
    - knn
    - {type: tree, max_depth: 4}
