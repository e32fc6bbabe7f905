# A penguin's mass, with a `lower` and an `upper` end that should hold nine in ten.
version: 1
data: {target: body_mass_g}
model:
  combiner: {type: conformal, coverage: 0.9}
  learner: linear
