# Made the checkpoints beside it. It ends in mid-epoch, with slots and statistics.
seed: 1
data:
  format: csv
  train: rows.csv
  eval: rows.csv
  header: true
  inputs:
    x: {columns: [a, b, c]}
    label: {columns: [label], type: label}
model:
  - {name: fc1, op: linear, units: 4, bias: false}
  - {name: bn, op: batch_norm, activation: relu}
  - {name: out, op: linear, units: 2}
loss: {op: softmax_cross_entropy, in: out, label: label}
metrics: [accuracy]
optimizer: {type: adam, lr: 0.05}
train: {batch_size: 8, micro_batches: 2, threads: 1, steps: 5}
