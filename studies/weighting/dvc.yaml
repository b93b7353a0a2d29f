# A matrix per grid of params.yaml, with a stage per dataset and model.
vars:
  - study: studies/weighting

stages:
  inputs:
    wdir: ../..
    cmd: python -m pipeline stage inputs --params ${study}/params.yaml
    deps: [pipeline]
    params:
      - studies/weighting/params.yaml:
    outs: ["${study}/data"]

  train:
    matrix:
      dataset: ${grid.datasets}
      model: ${grid.models}
    vars: [grid_name: grid]
    <<: &train
      wdir: ../..
      cmd: python -m pipeline stage train ${item.dataset}-${item.model} --params ${study}/params.yaml
      deps:
        - ${study}/data/plan/${item.dataset}-${item.model}
        - ${study}/data/prepared/${grid_name}/${item.dataset}.safetensors
        - ${study}/data/vectors/${item.dataset}-${item.model}.safetensors
      metrics:
        - ${study}/results/${item.dataset}-${item.model}: {cache: false}
  train_uniform:
    matrix:
      dataset: ${more_grids.uniform.datasets}
      model: ${more_grids.uniform.models}
    vars: [grid_name: uniform]
    <<: *train
  train_ambiguous:
    matrix:
      dataset: ${more_grids.ambiguous.datasets}
      model: ${more_grids.ambiguous.models}
    vars: [grid_name: ambiguous]
    <<: *train
  train_macro_f1:
    matrix:
      dataset: ${more_grids.macro_f1.datasets}
      model: ${more_grids.macro_f1.models}
    vars: [grid_name: macro_f1]
    <<: *train
  train_without_encoder:
    matrix:
      dataset: ${more_grids.without_encoder.datasets}
      model: ${more_grids.without_encoder.models}
    vars: [grid_name: without_encoder]
    <<: *train
  train_carry_noise_quick:
    matrix:
      dataset: ${more_grids.carry_noise_quick.datasets}
      model: ${more_grids.carry_noise_quick.models}
    vars: [grid_name: carry_noise_quick]
    <<: *train
  train_carry_noise:
    matrix:
      dataset: ${more_grids.carry_noise.datasets}
      model: ${more_grids.carry_noise.models}
    vars: [grid_name: carry_noise]
    <<: *train
  train_carry_real:
    matrix:
      dataset: ${more_grids.carry_real.datasets}
      model: ${more_grids.carry_real.models}
    vars: [grid_name: carry_real]
    <<: *train
  train_carry_imbalance:
    matrix:
      dataset: ${more_grids.carry_imbalance.datasets}
      model: ${more_grids.carry_imbalance.models}
    vars: [grid_name: carry_imbalance]
    <<: *train
  train_verified:
    matrix:
      dataset: ${more_grids.verified.datasets}
      model: ${more_grids.verified.models}
    vars: [grid_name: verified]
    <<: *train

  report:
    wdir: ../..
    cmd: python -m studies.weighting.report
    deps:
      - ${study}/analysis.py
      - ${study}/figures.py
      - ${study}/report.py
      - ${study}/sentences.j2
      - ${study}/tables.py
      - ${study}/text_templates.py
      - ${study}/verification.py
      - ${study}/results
      - ${study}/data
      - pipeline
    outs:
      - ${study}/reports: {cache: false, persist: true}
