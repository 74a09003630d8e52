data:
  format: csv
  train: clicks.csv
  shuffle: false
  inputs:
    dense: {columns: [x0..x2]}
    ids: {columns: [id0..id3], type: raw_id}
    label: {columns: [click], type: label}
model:
  - {name: first, op: embedding, in: ids, dim: 1, optimizer: {type: adagrad, lr: 0.05}}
  - {name: first_order, op: sum}
  - {name: emb, op: embedding, in: ids, dim: 5, optimizer: {type: adagrad, lr: 0.05}}
  - {name: second_order, op: fm}
  - {name: flat, op: flatten, in: emb}
  - {name: features, op: concat, in: [dense, flat]}
  - {name: fc, op: linear, units: 8, activation: relu}
  - {name: deep, op: linear, units: 1}
  - {name: out, op: add, in: [first_order, second_order, deep]}
loss: {op: sigmoid_cross_entropy}
optimizer: {type: adam, lr: 0.003}
train: {batch_size: 16, steps: 20, init_from: deepfm-start.safetensors}
checkpoint: {every_steps: 1, keep: 20}
