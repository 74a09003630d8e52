# A two-layer perceptron on Fashion-MNIST (Zalando Research), from Debian's dataset-fashion-mnist.
# For another copy, or for MNIST: --set 'data.train=DIR/train-*' --set 'data.eval=DIR/t10k-*'
seed: 1
data:
  format: idx
  train: /usr/share/datasets/fashion-mnist/train-*
  eval: /usr/share/datasets/fashion-mnist/t10k-*
model:
  - {name: flat, op: flatten}
  - {name: fc1, op: linear, units: 256, activation: relu}
  - {name: drop, op: dropout, rate: 0.1}
  - {name: out, op: linear, units: 10}
loss: {op: softmax_cross_entropy, in: out, label: label}
metrics: [accuracy]
optimizer: {type: adam, lr: 0.002, schedule: cosine}
train: {batch_size: 128, epochs: 5}
