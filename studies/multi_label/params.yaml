# Laid over the defaults.
format: 1

stage_per: model

grid:
  datasets: [goemotions_multi, reuters_multi]
  models: [hybrid]
  objectives:
    [ce, weighted_ce, focal, asymmetric, score_hinge, smooth_hinge, correntropy, gce, ensemble, blend, blend_ce]
  noise: [0.0, 0.4]
  noise_kind: missing

linear:
  datasets: []

objectives:
  blend: {blend: [ce, weighted_ce, focal, asymmetric, score_hinge, smooth_hinge, correntropy, gce]}

protocol:
  seeds: 3
  metric: macro_f1
