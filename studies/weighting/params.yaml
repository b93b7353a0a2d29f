# Laid over the defaults.
format: 1

stage_per: model # DVC is slow with a stage per experiment

grid:
  datasets: [mr, sst2, cr, noisy_ag, hausa, yoruba, goemotions, reuters]
  models: [hybrid]
  objectives: &all
    [ce, label_smoothing, focal, square, correntropy, hinge, score_hinge, smooth_hinge, absolute, gce,
     sce, nce, nce_absolute, elr, weighted_ce, logit_adjusted, ldam, adjusted_gce,
     forward_ce, small_loss, sop, logit_clip, anl_ce, jal_ce,
     ensemble, fixed, frozen, uncertainty, adaptive, blend, blend_ce]

linear:
  datasets: []

more_grids:
  uniform:
    datasets: &flipped [sst1, subj, trec, mpqa, clinc150]
    models: [hybrid]
    objectives: *all
    noise: [0.0, 0.3]
  ambiguous:
    datasets: *flipped
    models: [hybrid_ambiguous]
    objectives: *all
    noise: [0.3]
    noise_kind: ambiguous
  macro_f1: # where classes differ in size, the two metrics choose other settings
    datasets: [trec, hausa, yoruba, goemotions, clinc150, reuters]
    models: [hybrid_macro_f1]
    objectives: *all
    protocol: {metric: macro_f1}
  without_encoder: # for the gain from a better model
    datasets: [mr, sst1, sst2, subj, trec, cr, mpqa, noisy_ag, hausa, yoruba, goemotions, clinc150, reuters]
    models: [ngrams]
    objectives: [ce]
    noise: [0.0, 0.3]
    noise_kind: [uniform, ambiguous]
    protocol: {metric: auto}
  carry_noise_quick: # these two models vary more from seed to seed, and cost less
    datasets: [trec]
    models: [static, lstm]
    objectives: &picked [ce, label_smoothing_set, sce_set, elr_set, logit_adjusted_set, adjusted_gce_set]
    noise: [0.3]
    protocol: {seeds: 8}
  carry_noise:
    datasets: [trec]
    models: [finetuned]
    objectives: *picked
    noise: [0.3]
    protocol: {seeds: 3}
  carry_real:
    datasets: [yoruba]
    models: [static, lstm, finetuned]
    objectives: *picked
    protocol: {seeds: 3, metric: macro_f1}
  carry_imbalance: # too many rows for the slower models on two cores
    datasets: [goemotions]
    models: [static]
    objectives: *picked
    protocol: {seeds: 3, metric: macro_f1}
  verified:
    datasets: [hausa, yoruba, noisy_ag]
    models: [hybrid_verified]
    objectives:
      [verified_0, all_true,
       label_model_25, label_model_50, label_model_100, label_model_200, label_model_400,
       upweighted_25, upweighted_50, upweighted_100, upweighted_200, upweighted_400,
       audit_25, audit_50, audit_100, audit_200, audit_400,
       verified_only_25, verified_only_50, verified_only_100, verified_only_200, verified_only_400]
    protocol: {metric: macro_f1}

objectives:
  verified_0: &small_blend {blend: [ce, gce, weighted_ce, logit_adjusted, adjusted_gce]}
  all_true: {<<: *small_blend, verification: {method: all_true}}
  label_model_25: {<<: *small_blend, verification: {method: label_model, budget: 25}}
  label_model_50: {<<: *small_blend, verification: {method: label_model, budget: 50}}
  label_model_100: {<<: *small_blend, verification: {method: label_model, budget: 100}}
  label_model_200: {<<: *small_blend, verification: {method: label_model, budget: 200}}
  label_model_400: {<<: *small_blend, verification: {method: label_model, budget: 400}}
  upweighted_25: {<<: *small_blend, verification: {method: upweighted, budget: 25}}
  upweighted_50: {<<: *small_blend, verification: {method: upweighted, budget: 50}}
  upweighted_100: {<<: *small_blend, verification: {method: upweighted, budget: 100}}
  upweighted_200: {<<: *small_blend, verification: {method: upweighted, budget: 200}}
  upweighted_400: {<<: *small_blend, verification: {method: upweighted, budget: 400}}
  audit_25: {<<: *small_blend, verification: {method: audit, budget: 25}}
  audit_50: {<<: *small_blend, verification: {method: audit, budget: 50}}
  audit_100: {<<: *small_blend, verification: {method: audit, budget: 100}}
  audit_200: {<<: *small_blend, verification: {method: audit, budget: 200}}
  audit_400: {<<: *small_blend, verification: {method: audit, budget: 400}}
  verified_only_25: {<<: *small_blend, verification: {method: verified_only, budget: 25}}
  verified_only_50: {<<: *small_blend, verification: {method: verified_only, budget: 50}}
  verified_only_100: {<<: *small_blend, verification: {method: verified_only, budget: 100}}
  verified_only_200: {<<: *small_blend, verification: {method: verified_only, budget: 200}}
  verified_only_400: {<<: *small_blend, verification: {method: verified_only, budget: 400}}
  # What hybrid's validation rows selected, at the parameters that they chose most often.
  label_smoothing_set: {terms: [label_smoothing], variant_of: label_smoothing, loss: {label_smoothing: {epsilon: 0.3}}}
  sce_set: {terms: [sce], variant_of: sce, loss: {sce: {alpha: 1.0}}}
  elr_set: {terms: [elr], variant_of: elr, loss: {elr: {strength: 1.0}}}
  logit_adjusted_set: {terms: [logit_adjusted], variant_of: logit_adjusted, loss: {logit_adjusted: {tau: 0.5}}}
  adjusted_gce_set: {terms: [adjusted_gce], variant_of: adjusted_gce, loss: {adjusted_gce: {tau: 0.5}}}

protocol:
  folds: 5
  seeds: 5

train:
  tune: true

models:
  # An experiment is named for its dataset, model and objective, so these grids call hybrid by other names.
  hybrid_ambiguous: &hybrid
    network: {kind: hybrid}
    train: {epochs: 8, batch_size: 256, optimiser: sgd, lr: 90.0, l2: 0.0}
  hybrid_macro_f1: *hybrid
  hybrid_verified: *hybrid
  # As in `lossbench compare`: the papers' L2 is too strong for many classes.
  static: {train: {epochs: 30, batch_size: 64, lr: 0.002, l2: 0.0, patience: 8}}
  lstm: {train: {patience: 3}}
  finetuned: {train: {epochs: 3}}
