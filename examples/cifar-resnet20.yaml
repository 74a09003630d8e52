# ResNet-20 on the binary version of CIFAR-10 (Krizhevsky, 2009).
# Say where it is: --set 'data.train=DIR/data_batch_*.bin' --set data.eval=DIR/test_batch.bin
seed: 1
data:
  format: cifar
  train: cifar-10-batches-bin/data_batch_*.bin
  eval: cifar-10-batches-bin/test_batch.bin
  inputs:
    image: {mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616], crop: 4, flip: true}
    label: {type: label}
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
metrics: [accuracy]
optimizer:
  type: sgd
  lr: 0.1
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
  schedule: {type: cosine, warmup_steps: 400}
train: {batch_size: 128, epochs: 100}
