# A random forest: bagged trees whose splits each try only some columns, which makes the trees differ more.
version: 1
model:
  learner: {type: tree, max_features: auto}  # the square root of them for classes, 75% for numbers
  combiner: bagging
  rounds: 200
