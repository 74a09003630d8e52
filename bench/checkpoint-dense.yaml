# 2 GiB of dense state: sixteen matrices of 64 MiB, each with its momentum. Its batch is tiny, so a
# step is nearly all the pservers' work, and any delay to them shows.
data:
  format: synthetic
  examples: 64
  inputs:
    x: {shape: [4096]}
model:
  - {name: layer, op: linear, units: 4096, bias: false, repeat: 16, init: xavier_uniform}
loss: {op: mse, label: x}
optimizer: {type: sgd, lr: 0.0001, momentum: 0.9}
train: {batch_size: 1, steps: 1e6, log_every: 1, threads: 1}
checkpoint: {keep: 1}
