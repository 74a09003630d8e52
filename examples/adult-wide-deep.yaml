# Wide and deep on UCI Adult (Becker and Kohavi, 1996), with or without header lines.
# Say where it is: --set data.train=DIR/adult.data --set data.eval=DIR/adult.test
seed: 1
data:
  format: csv
  train: adult.data
  eval: adult.test
  names: [age, workclass, fnlwgt, education, education-num, marital-status, occupation,
          relationship, race, sex, capital-gain, capital-loss, hours-per-week, native-country, income]
  inputs:
    numbers:
      columns: [age, education-num, capital-gain, capital-loss, hours-per-week]
      transform: [log1p, standardize]
    categories:
      columns: [workclass, education, marital-status, occupation, relationship, race, sex, native-country]
      type: id
    pairs: {type: id, cross: [[education, occupation], [marital-status, occupation], [relationship, sex]]}
    years: {columns: [age, hours-per-week], type: id, boundaries: [20, 25, 30, 35, 40, 45, 50, 55, 60, 65]}
    amounts: {columns: [capital-gain, capital-loss], type: id}  # There are few distinct ones.
    label: {columns: income, positive: [">50K", ">50K."], negative: ["<=50K", "<=50K."]}
model:
  - &wide {name: by_category, op: embedding, in: categories, dim: 1, init: zeros, optimizer: {type: adagrad, lr: 0.05}}
  - {<<: *wide, name: by_pair, in: pairs}
  - {<<: *wide, name: by_years, in: years}
  - {<<: *wide, name: by_amount, in: amounts, optimizer: {type: adagrad, lr: 0.5}}
  - {name: terms, op: concat, in: [by_category, by_pair, by_years, by_amount]}
  - {name: wide, op: sum}

  - {name: emb, op: embedding, in: categories, dim: 8}
  - {name: flat, op: flatten}
  - {name: features, op: concat, in: [numbers, flat]}
  - {name: fc1, op: linear, units: 64, activation: relu}
  - {name: fc2, op: linear, units: 32, activation: relu}
  - {name: deep, op: linear, units: 1}

  - {name: out, op: add, in: [wide, deep]}
loss: {op: sigmoid_cross_entropy, in: out, label: label}
metrics: [auc, accuracy]
optimizer: {type: adam, lr: 0.003, schedule: cosine}
train: {batch_size: 128, epochs: 4}
