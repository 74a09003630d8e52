data:
  format: csv
  train: rows.csv
  header: false
  shuffle: false
  inputs:
    image: {columns: [0..71], shape: [2, 6, 6]}
    class: {columns: [72], type: label}
model:
  - {name: conv1, op: conv2d, filters: 4, kernel: 3, padding: 1, bias: false}
  - {name: bn1, op: batch_norm, activation: relu}
  - {name: pool, op: max_pool, kernel: 2}
  - {name: conv2, op: conv2d, filters: 6, kernel: 3, stride: 2, padding: 1, groups: 2, bias: false}
  - {name: bn2, op: batch_norm, activation: relu}
  - {name: flat, op: flatten}
  - {name: out, op: linear, units: 3}
loss: {op: softmax_cross_entropy}
optimizer: sgd
train: {batch_size: 16, micro_batches: 1, steps: 20, init_from: cnn-start.safetensors}
