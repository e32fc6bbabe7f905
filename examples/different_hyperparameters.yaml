# Members that differ because their options do: one algorithm, from jagged to smooth.
version: 1
data: {target: species}
model:
  combiner: mean
  learner:
    - {type: knn, neighbours: 1}
    - {type: knn, neighbours: 5}
    - {type: knn, neighbours: 25}
