# Sparse logistic regression with FTRL, on files in LIBSVM's format, such as a9a.
# Say where they are: --set data.train=DIR/a9a --set data.eval=DIR/a9a.t
seed: 1
data:
  format: libsvm
  train: a9a
  eval: {holdout: 0.1}
model:
  - {name: weights, op: embedding, in: features, dim: 1, init: zeros}
  - {name: score, op: flatten}
  - {name: out, op: bias}
loss: {op: sigmoid_cross_entropy, in: out, label: label}
metrics: [auc, accuracy]
optimizer: {type: ftrl, lr: 0.1, l1: 0.01}
train: {batch_size: 128, epochs: 3}
