# 2 GiB of table: four million rows of 64 values, with Adagrad's sums. The first epoch makes them,
# and each later one changes them all, so a save has the most to copy.
data:
  format: synthetic
  examples: 262144
  inputs:
    ids: {type: id, shape: [16], classes: 16000000}
    label: {rate: 0.25}
model:
  - {name: table, op: embedding, dim: 64}
  - {name: out, op: mean}
loss: sigmoid_cross_entropy
optimizer: adagrad
train: {batch_size: 1024, steps: 1e6, log_every: 1, threads: 1}
checkpoint: {keep: 1}
