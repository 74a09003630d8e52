# Matrix factorization with biases, on MovieLens-100K (Harper and Konstan, 2015).
# Say where it is: --set data.train=DIR/u.data; or DIR/u1.base, with --set data.eval=DIR/u1.test
seed: 1
data:
  format: csv
  train: u.data
  eval: {holdout: 0.2}
  names: [user, item, rating, timestamp]
  inputs:
    user: {columns: user, type: raw_id}
    item: {columns: item, type: raw_id}
    rating: {columns: rating, type: label}
model:
  - {name: users, op: embedding, in: user, dim: 32}
  - {name: items, op: embedding, in: item, dim: 32}
  - {name: affinity, op: dot_interaction, in: [users, items]}
  - {name: user_bias, op: embedding, in: user, dim: 1, init: zeros}
  - {name: item_bias, op: embedding, in: item, dim: 1, init: zeros}
  - {name: biases, op: concat, in: [user_bias, item_bias]}
  - {name: offset, op: sum}
  - {name: deviation, op: add, in: [affinity, offset]}
  - {name: out, op: bias, init: 3.5, optimizer: {lr: 0.01, weight_decay: 0}}
loss: {op: mse, in: out, label: rating}
metrics: [rmse]
optimizer: {type: sgd, lr: 1.5, weight_decay: 0.0008}
train: {batch_size: 256, epochs: 25}
