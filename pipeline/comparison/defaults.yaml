# How `lossbench compare` differs from the benchmark. config.py adds the models and objectives.
grid:
  objectives: []
linear:
  objectives: []
protocol:
  folds: 5
  seeds: 5
  metric: auto
train:
  tune: true
models:
  # The papers' L2 keeps the output layer too small to tell many classes apart.
  rand: {network: {quantize: true}, train: {epochs: 30, batch_size: 64, lr: 0.005, l2: 0.0, patience: 8}}
  static: {network: {quantize: true}, train: {epochs: 30, batch_size: 64, lr: 0.002, l2: 0.0, patience: 8}}
  nonstatic: {network: {quantize: true}, train: {epochs: 30, batch_size: 64, lr: 0.001, l2: 0.0, patience: 8}}
  linear:
    network: {min_documents: 1}
    train: {epochs: 30, batch_size: 64, lr: 0.02, patience: 8}
