# Every key is described in docs/parameters.md. `dvc exp run -S key=value` edits this file.

format: 1

# the CNN paper
grid:
  datasets: [mr, sst1, sst2, subj, trec, cr, mpqa]
  objectives: [ce, correntropy, hinge, ensemble]
  noise: [0.0]
  noise_kind: uniform
  models: [rand, static]

# the noise paper
linear:
  datasets: [20news, movie_reviews, spam, reuters]
  objectives: [ce, hinge, square, correntropy, ensemble]
  noise: [0.0, 0.1, 0.3]
  noise_kind: uniform

protocol:
  folds: 10
  seeds: 4
  dev_parts: 10
  seed: 0
  metric: accuracy
  validation_labels: noisy
  repeats: 1

loss:
  sigma: 1.5
  eta1: 0.01
  eta2: 200.0
  lambda_start: random
  reduction: mean
  held_out: 0.1
  steer_every: 16
  scale: null
  transitions: estimated
  adjusted_gce: {q: 0.7, tau: 0.5}
  anl_ce: {alpha: 5.0, beta: 5.0}
  asymmetric: {gamma: 4.0, margin: 0.05}
  elr: {strength: 3.0, beta: 0.7}
  focal: {gamma: 2.0}
  gce: {q: 0.7}
  jal_ce: {alpha: 1.0, beta: 1.0, a: 30.0}
  label_smoothing: {epsilon: 0.1}
  ldam: {margin: 0.5}
  logit_adjusted: {tau: 1.0}
  logit_clip: {tau: 1.5}
  nce_absolute: {alpha: 1.0, beta: 1.0}
  sce: {alpha: 0.1, beta: 1.0, clip: 4.0}
  small_loss: {factor: 1.0}
  sop: {lr_u: 1.0, lr_v: 10.0, initial_value: 1e-08}
  weighted_ce: {power: 1.0}

verification:
  budget: 0
  rounds: 2
  method: label_model

# besides these, every term's name is an objective
objectives:
  ensemble: {terms: [ce, correntropy, hinge], weighting: lagrangian}
  fixed: {terms: [ce, correntropy, hinge], weighting: fixed}
  frozen: {terms: [ce, correntropy, hinge], weighting: frozen}
  uncertainty: {terms: [ce, correntropy, hinge], weighting: uncertainty}
  adaptive: {terms: [ce, absolute], weighting: adaptive}
  sparse: {terms: [ce, correntropy, hinge, square, score_hinge, smooth_hinge, focal, label_smoothing, gce, sce, nce], 
      weighting: sparse}
  blend: {blend: [ce, label_smoothing, focal, square, correntropy, score_hinge, smooth_hinge, absolute, gce, sce, nce, 
        nce_absolute, elr, weighted_ce, logit_adjusted, ldam, adjusted_gce]}
  blend_ce: {control_of: blend}

# for all models; null keeps each model's own value
train:
  epochs: null
  batch_size: null
  optimiser: null
  lr: null
  l2: null
  patience: null
  tune: null
  encoder_weight: null

search: []

models:
  rand:
    network: {kind: cnn, embedding: 128, frozen: false, widths: [3, 4, 5], filters: 128, dropout: 0.5, quantize: false}
    train: {epochs: 50, batch_size: 128, optimiser: adam, lr: 0.001, l2: 0.35}
  static:
    network: {kind: cnn, embedding: pretrained, frozen: true, widths: [3, 4, 5], filters: 64, dropout: 0.5, quantize: 
        false}
    train: {epochs: 50, batch_size: 128, optimiser: adam, lr: 0.0005, l2: 0.4}
  nonstatic:
    network: {kind: cnn, embedding: pretrained, frozen: false, widths: [3, 4, 5], filters: 64, dropout: 0.5, quantize: 
        false}
    train: {epochs: 50, batch_size: 128, optimiser: adam, lr: 0.0005, l2: 0.4}
  encoder:
    network: {kind: encoder}
    train: {epochs: 8, batch_size: 256, optimiser: sgd, lr: 90.0, l2: 0.0, tune: true}
  finetuned:
    network: {kind: finetuned}
    train: {epochs: 4, batch_size: 32, optimiser: adam, lr: 0.0001, l2: 0.0}
  hybrid:
    network: {kind: hybrid, min_documents: 2}
    train: {epochs: 8, batch_size: 256, optimiser: sgd, lr: 90.0, l2: 0.0, tune: true}
  linear:
    network: {kind: linear, min_documents: 2}
    train: {epochs: 30, batch_size: 128, optimiser: adam, lr: 0.001, l2: 0.0}
  lstm:
    network: {kind: lstm, embedding: pretrained, frozen: true, hidden: 96, dropout: 0.3}
    train: {epochs: 15, batch_size: 64, optimiser: adam, lr: 0.003, l2: 0.0}
  ngrams:
    network: {kind: ngrams, min_documents: 2}
    train: {epochs: 8, batch_size: 256, optimiser: sgd, lr: 90.0, l2: 0.0, tune: true}
  token_features:
    network: {kind: token_features, min_documents: 2}
    train: {epochs: 4, batch_size: 256, optimiser: sgd, lr: 150.0, l2: 0.0, tune: true}
  token_hybrid:
    network: {kind: token_hybrid, min_documents: 2}
    train: {epochs: 4, batch_size: 256, optimiser: sgd, lr: 150.0, l2: 0.0, tune: true}

# your own files: docs/own-data.md
datasets: {}

fetch:
  mirror: ../shared/mirror

vectors:
  source: sample
  sample_length: 2.5

encoder:
  name: intfloat/e5-small-v2
  revision: null
  prefix: null

timing:
  epochs: 5

report:
  pick_variants: true
  reference: ce

# where to train; changing these retrains nothing
run:
  jobs: null
  device: cpu
  scheduler: null
