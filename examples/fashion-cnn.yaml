# A small CNN on Fashion-MNIST (Zalando Research), from Debian's dataset-fashion-mnist.
# For another copy, or for MNIST: --set 'data.train=DIR/train-*' --set 'data.eval=DIR/t10k-*'
seed: 1
data:
  format: idx
  train: /usr/share/datasets/fashion-mnist/train-*
  eval: /usr/share/datasets/fashion-mnist/t10k-*
model:
  - {name: conv1, op: conv2d, filters: 16, kernel: 3, padding: 1, bias: false}
  - {name: bn1, op: batch_norm, activation: relu}
  - {name: pool1, op: max_pool, kernel: 2}
  - {name: conv2, op: conv2d, filters: 32, kernel: 3, padding: 1, bias: false}
  - {name: bn2, op: batch_norm, activation: relu}
  - {name: pool2, op: max_pool, kernel: 2}
  - {name: flat, op: flatten}
  - {name: fc1, op: linear, units: 128, activation: relu}
  - {name: out, op: linear, units: 10}
loss: {op: softmax_cross_entropy, in: out, label: label}
metrics: [accuracy]
optimizer: {type: adam, lr: 0.002, schedule: cosine}
train: {batch_size: 128, epochs: 3}
