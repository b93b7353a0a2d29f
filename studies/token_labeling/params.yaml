# Laid over the defaults.
format: 1

stage_per: model

grid:
  datasets: [wnut17, wikigold, wikigold_distant, partut]
  models: [token_hybrid]
  objectives:
    [ce, label_smoothing, focal, square, correntropy, score_hinge, smooth_hinge, absolute, gce, sce, nce,
     nce_absolute, elr, weighted_ce, logit_adjusted, ldam, adjusted_gce, ensemble, blend, blend_ce]

linear:
  datasets: []

protocol:
  seeds: 3
  metric: auto
