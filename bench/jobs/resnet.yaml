# ResNet-20 on 3x32x32 images, which stresses the kernels.
data:
  format: synthetic
  examples: 8192
  shuffle: false
  inputs:
    x: {shape: [3, 32, 32]}
    label: {type: label, classes: 10}
model:
  - &conv
    {name: conv, op: conv2d, filters: 16, kernel: 3, padding: 1, bias: false, init: kaiming_normal}
  - {name: bn, op: batch_norm, activation: relu}
  - name: stage1
    op: residual
    repeat: 3
    activation: relu
    layers:
      - {<<: *conv, name: conv1, filters: 16}
      - {name: bn1, op: batch_norm, activation: relu}
      - {<<: *conv, name: conv2, filters: 16}
      - {name: bn2, op: batch_norm}
  - name: down2
    op: residual
    activation: relu
    layers:
      - {<<: *conv, name: conv1, filters: 32, stride: 2}
      - {name: bn1, op: batch_norm, activation: relu}
      - {<<: *conv, name: conv2, filters: 32}
      - {name: bn2, op: batch_norm}
    shortcut:
      - {<<: *conv, name: conv, filters: 32, kernel: 1, stride: 2, padding: 0}
      - {name: bn, op: batch_norm}
  - name: stage2
    op: residual
    repeat: 2
    activation: relu
    layers:
      - {<<: *conv, name: conv1, filters: 32}
      - {name: bn1, op: batch_norm, activation: relu}
      - {<<: *conv, name: conv2, filters: 32}
      - {name: bn2, op: batch_norm}
  - name: down3
    op: residual
    activation: relu
    layers:
      - {<<: *conv, name: conv1, filters: 64, stride: 2}
      - {name: bn1, op: batch_norm, activation: relu}
      - {<<: *conv, name: conv2, filters: 64}
      - {name: bn2, op: batch_norm}
    shortcut:
      - {<<: *conv, name: conv, filters: 64, kernel: 1, stride: 2, padding: 0}
      - {name: bn, op: batch_norm}
  - name: stage3
    op: residual
    repeat: 2
    activation: relu
    layers:
      - {<<: *conv, name: conv1, filters: 64}
      - {name: bn1, op: batch_norm, activation: relu}
      - {<<: *conv, name: conv2, filters: 64}
      - {name: bn2, op: batch_norm}
  - {name: pool, op: global_avg_pool}
  - {name: out, op: linear, units: 10}
loss: {op: softmax_cross_entropy, in: out, label: label}
optimizer: {type: sgd, lr: 0.001, momentum: 0.9}
train: {batch_size: 256, steps: 100}  # 128 for each of two trainers.
