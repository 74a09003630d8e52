# DeepFM on Criteo's display advertising data, as Kaggle has it: tabs, and no header.
# Say where it is: --set data.train=DIR/train.txt. tools/make_criteo.py writes files like it.
seed: 1
data:
  format: csv
  train: train.txt
  eval: {holdout: 0.1}
  names: [label, I1..I13, C1..C26]
  inputs:
    counts: {columns: I1..I13, transform: [log1p, standardize]}
    ranges: {columns: I1..I13, type: id, boundaries: [0, 1, 2, 3, 5, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384, 65536]}
    ids: {columns: C1..C26, type: id}
    label: {columns: label}
model:
  - &first {name: id_weights, op: embedding, in: ids, dim: 1, init: zeros}
  - {<<: *first, name: range_weights, in: ranges}
  - {name: weights, op: concat, in: [id_weights, range_weights]}
  - {name: first_order, op: sum}

  - &second {name: id_factors, op: embedding, in: ids, dim: 10}
  - {<<: *second, name: range_factors, in: ranges}
  - {name: factors, op: concat, in: [id_factors, range_factors]}
  - {name: second_order, op: fm}

  - {name: flat, op: flatten, in: factors}
  - {name: features, op: concat, in: [counts, flat]}
  - &dense {name: fc1, op: linear, units: 256, activation: relu, optimizer: {type: adam, lr: 0.001}}
  - {<<: *dense, name: fc2, units: 128}
  - {name: deep, op: linear, units: 1, optimizer: {type: adam, lr: 0.001}}

  - {name: sum, op: add, in: [first_order, second_order, deep]}
  - {name: out, op: bias, init: -1}  # About a quarter of the rows are clicks.
loss: {op: sigmoid_cross_entropy, in: out, label: label}
metrics: [auc, log_loss, calibration]
optimizer: {type: adagrad, lr: 0.05, initial_accumulator_value: 0.0001, schedule: cosine}
train: {batch_size: 128, epochs: 1}
