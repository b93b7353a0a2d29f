# Laid over the defaults. Each objective changes one choice of ours.
format: 1

grid:
  datasets: [trec, sst1, sst2]
  models: [static]
  objectives:
    [ce, ensemble, ensemble_score_hinge, ce_sum, ensemble_sum, ensemble_eta2_low,
     ensemble_eta2_high, ensemble_uniform, ce_sgd, ensemble_sgd, ce_sgd_sum, ensemble_sgd_sum,
     ensemble_sigma_half, ensemble_sigma_one, ce_no_l2, ensemble_no_l2,
     correntropy_scaled, hinge_scaled, ensemble_scaled, sparse, sparse_dense, sparse_equal]

protocol:
  seeds: 3

linear:
  datasets: []

more_grids:
  folded: # the benchmark's verdicts stand beside the scaled variant, so that needs all seven
    datasets: [mr, subj, cr, mpqa]
    models: [static]
    objectives: [ce, ensemble, correntropy_scaled, hinge_scaled, ensemble_scaled]
  converged:
    datasets: [trec, sst1, sst2, mr, subj, cr, mpqa]
    models: [static_converged]
    objectives: [ce, ensemble]
  phrases:
    datasets: [sst1_phrases, sst2_phrases, sst1_leaked, sst2_leaked]
    models: [static_short]
    # Under the papers' L2 the network can hardly memorise a leak, so it is also tried without.
    objectives: [ce, ensemble, ce_no_l2, ensemble_no_l2]

models:
  static_short: # an epoch of phrases has 11 to 23 times the rows of one of sentences
    network: &static {kind: cnn, embedding: pretrained, frozen: true, widths: [3, 4, 5], filters: 64, dropout: 0.5}
    train: {epochs: 5, batch_size: 128, optimiser: adam, lr: 0.0005, l2: 0.4}
  static_converged:
    network: *static
    train: {epochs: 300, batch_size: 128, optimiser: adam, lr: 0.0005, l2: 0.4, patience: 30}

objectives:
  ensemble: &paper {terms: [ce, correntropy, hinge], weighting: lagrangian}
  ensemble_score_hinge: {<<: *paper, terms: [ce, correntropy, score_hinge]}
  ensemble_eta2_low: {<<: *paper, loss: {eta2: 2.0}}
  ensemble_eta2_high: {<<: *paper, loss: {eta2: 20000.0}}
  ensemble_uniform: {<<: *paper, loss: {lambda_start: uniform}}
  ensemble_sigma_half: {<<: *paper, loss: {sigma: 0.5}}
  ensemble_sigma_one: {<<: *paper, loss: {sigma: 1.0}}
  # Each term is multiplied, once, so that its first gradient is as long as ce's.
  correntropy_scaled: {terms: [correntropy], loss: {scale: terms}}
  hinge_scaled: {terms: [hinge], loss: {scale: terms}}
  ensemble_scaled: {<<: *paper, loss: {scale: terms}}
  sparse: &sparse
    terms: [ce, correntropy, hinge, square, score_hinge, smooth_hinge, focal, label_smoothing, gce, sce, nce]
    weighting: sparse
  sparse_dense: {<<: *sparse, weighting: adaptive}
  sparse_equal: {<<: *sparse, weighting: fixed, loss: {scale: terms}}
  # These choices bear on ce too, so it gets them as well.
  ce_sum: {terms: [ce], loss: {reduction: sum}}
  ensemble_sum: {<<: *paper, loss: {reduction: sum}}
  ce_sgd: {terms: [ce], train: {optimiser: sgd}}
  ensemble_sgd: {<<: *paper, train: {optimiser: sgd}}
  ce_sgd_sum: {terms: [ce], train: {optimiser: sgd}, loss: {reduction: sum}}
  ensemble_sgd_sum: {<<: *paper, train: {optimiser: sgd}, loss: {reduction: sum}}
  ce_no_l2: {terms: [ce], train: {l2: 0.0}}
  ensemble_no_l2: {<<: *paper, train: {l2: 0.0}}
