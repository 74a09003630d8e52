# 13 numbers and 26 ids an example, which stresses the tables.
data:
  format: synthetic
  examples: 524288
  shuffle: false
  inputs:
    dense: {shape: [13]}
    ids: {type: id, shape: [26], classes: 400000, zipf: 1.05}
    label: {type: label, rate: 0.25}
model:
  - name: emb
    op: embedding
    in: ids
    dim: 16
    optimizer: {type: adagrad, lr: 0.05, initial_accumulator_value: 0.1}
  - {name: flat, op: flatten}
  - {name: features, op: concat, in: [dense, flat]}
  - {name: hidden, op: linear, units: 400, activation: relu, repeat: 3}
  - {name: out, op: linear, units: 1}
loss: {op: sigmoid_cross_entropy, in: out, label: label}
optimizer: {type: adam, lr: 0.001}
train: {batch_size: 2048, steps: 500}  # 1,024 for each of two trainers.
