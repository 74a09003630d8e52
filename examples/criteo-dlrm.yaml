# DLRM on Criteo's display advertising data, as Kaggle has it: tabs, and no header.
# Say where it is: --set data.train=DIR/train.txt. tools/make_criteo.py writes files like it.
seed: 1
data:
  format: csv
  train: train.txt
  eval: {holdout: 0.1}
  names: [label, I1..I13, C1..C26]
  inputs:
    counts: {columns: I1..I13, transform: [log1p, standardize]}
    ids: {columns: C1..C26, type: id}
    label: {columns: label}
model:
  - {name: bottom1, op: linear, in: counts, units: 64, activation: relu}
  - {name: bottom2, op: linear, units: 16}
  - {name: emb, op: embedding, in: ids, dim: 16, optimizer: {type: rowwise_adagrad, lr: 0.05}}
  - {name: pairs, op: dot_interaction, in: [bottom2, emb]}
  - {name: features, op: concat, in: [bottom2, pairs]}
  - {name: top1, op: linear, units: 256, activation: relu}
  - {name: top2, op: linear, units: 128, activation: relu}
  - {name: score, op: linear, units: 1, bias: false}
  - {name: out, op: bias, init: -1}  # About a quarter of the rows are clicks.
loss: {op: sigmoid_cross_entropy, in: out, label: label}
metrics: [auc, log_loss, calibration]
optimizer: {type: adam, lr: 0.002, schedule: cosine}
train: {batch_size: 128, epochs: 1}
