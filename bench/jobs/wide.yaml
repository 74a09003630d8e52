# A perceptron of 40 MB, which stresses the wire.
data:
  format: synthetic
  examples: 8192
  shuffle: false
  inputs:
    x: {shape: [784]}
    label: {type: label, classes: 10}
model:
  - {name: hidden, op: linear, units: 2048, activation: relu, repeat: 3}
  - {name: out, op: linear, units: 10}
loss: {op: softmax_cross_entropy, in: out, label: label}
optimizer: {type: sgd, lr: 0.001, momentum: 0.9}
train: {batch_size: 256, steps: 100}  # 128 for each of two trainers.
