data:
  format: csv
  train: rows.csv
  header: false
  shuffle: false
  inputs:
    image: {columns: [0..71], shape: [2, 6, 6]}
    class: {columns: [72], type: label}
model:
  - {op: flatten}
  - {op: linear, units: 9, activation: relu}
  - {op: linear, units: 7, activation: tanh}
  - {op: linear, units: 3}
loss: {op: softmax_cross_entropy}
optimizer: sgd
train: {batch_size: 16, micro_batches: 1, steps: 20, init_from: mlp-start.safetensors}
