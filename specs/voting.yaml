# Voting: different algorithms are each fitted once, on all the rows, and their answers are averaged.
version: 1
model:
  # `mean` is a soft vote, and serves numbers too. For one whole vote each, write `vote`.
  combiner: {type: mean, weights: [1, 1, 2]}
  learner:
    - linear
    - {type: knn, neighbours: 10}
    - {learner: {type: tree, max_features: 0.33}, combiner: bagging, rounds: 100}
