# Every other layer, and the three losses at once.
data:
  format: csv
  train: rows.csv
  header: false
  shuffle: false
  inputs:
    image: {columns: [0..71], shape: [2, 6, 6]}
    class: {columns: [72], type: label}
    flags: {columns: [73, 74], type: label}
    amount: {columns: [75], type: label}
model:
  - {name: stem, op: conv2d, filters: 4, kernel: [3, 1], dilation: 2, padding: same, activation: silu}
  - name: res
    op: residual
    repeat: 2
    activation: relu
    layers:
      - {name: conv, op: conv2d, filters: 4, kernel: 3, padding: 1, groups: 4, bias: false}
      - {name: bn, op: batch_norm}
  - {name: squeezed, op: global_avg_pool}
  - {name: gate, op: linear, units: 4, activation: sigmoid}
  - {name: gates, op: reshape, shape: [4, 1, 1]}
  - {name: excited, op: multiply, in: [res, gates]}
  - {name: both, op: concat, in: [excited, image]}
  - {name: inner, op: slice, axis: 2, start: 1, stop: -1}
  - {name: shares, op: softmax, axis: 1}
  - {name: mixed, op: add, in: [inner, shares]}
  - {name: pooled, op: avg_pool, kernel: 3, stride: 2, padding: 1}
  - {name: peaks, op: global_max_pool}
  - {name: tokens, op: reshape, in: pooled, shape: [6, -1]}
  - {name: normed, op: layer_norm}
  - {name: query, op: linear, units: 6, frozen: true}
  - {name: key, op: linear, in: normed, units: 6, activation: gelu}
  - {name: scores, op: matmul, in: [query, key], transpose_b: true}
  - {name: weights, op: scale, factor: 0.4, activation: softmax}
  - {name: value, op: linear, in: tokens, units: 6, share: key, activation: elu}
  - {name: attended, op: matmul, in: [weights, value]}
  - {name: turned, op: transpose}
  - {name: loop, op: linear, units: 6, repeat: 2, tied: true, activation: leaky_relu}
  - {name: means, op: mean, axis: 1}
  - {name: tops, op: max, in: turned, axis: -1, activation: softplus}
  - {name: features, op: concat, in: [peaks, means, tops]}
  - {name: classes, op: linear, units: 3}
  - {name: logits, op: linear, in: features, units: 2}
  - {name: total, op: sum, in: attended}
loss:
  - {op: softmax_cross_entropy, in: classes, label: class}
  - {op: sigmoid_cross_entropy, in: logits, label: flags, weight: 0.5}
  - {op: mse, in: total, label: amount, weight: 0.01}
optimizer: sgd
train: {batch_size: 16, micro_batches: 1, steps: 20, init_from: branches-start.safetensors}
