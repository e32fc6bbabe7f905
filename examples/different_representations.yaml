# Members that differ because they see the rows differently: other columns, or the same ones transformed.
version: 1
data: {target: species}
model:
  combiner: stacking
  learner:
    - {type: linear, columns: [bill_length_mm, bill_depth_mm]}
    - {type: linear, columns: [flipper_length_mm, body_mass_g, island]}
    - {type: linear, transform: [ranks, {type: pca, components: 3}]}
    - {type: linear, transform: [{type: random_features, count: 200}], scaling: none, l2: 0.03}
