# Two models that were trained earlier vote beside a new one. Paths start from this file's folder:
#   ensemblekit fit random_forest penguins.csv --target species --out examples/forest.ek
#   ensemblekit fit adaboost penguins.csv --target species --out examples/boosted.ek
version: 1
data: {target: species}
model:
  combiner: vote
  learner:
    - {type: saved, path: forest.ek}
    - {type: saved, path: boosted.ek}
    - linear
