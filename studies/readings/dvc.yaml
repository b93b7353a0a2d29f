# A matrix per grid of params.yaml, with a stage per experiment.
vars:
  - study: studies/readings

stages:
  inputs:
    wdir: ../..
    cmd: python -m pipeline stage inputs --params ${study}/params.yaml
    deps: [pipeline]
    params:
      - studies/readings/params.yaml:
    outs: ["${study}/data"]

  train:
    matrix:
      dataset: ${grid.datasets}
      model: ${grid.models}
      objective: ${grid.objectives}
    vars: [grid_name: grid]
    <<: &train
      wdir: ../..
      cmd: python -m pipeline stage train ${item.dataset}-${item.model}-${item.objective} --params ${study}/params.yaml
      deps:
        - ${study}/data/plan/${item.dataset}-${item.model}-${item.objective}.json
        - ${study}/data/prepared/${grid_name}/${item.dataset}.safetensors
        - ${study}/data/vectors/${item.dataset}-${item.model}.safetensors
      metrics:
        - ${study}/results/${item.dataset}-${item.model}-${item.objective}.json: {cache: false}
  train_folded:
    matrix:
      dataset: ${more_grids.folded.datasets}
      model: ${more_grids.folded.models}
      objective: ${more_grids.folded.objectives}
    vars: [grid_name: folded]
    <<: *train
  train_converged:
    matrix:
      dataset: ${more_grids.converged.datasets}
      model: ${more_grids.converged.models}
      objective: ${more_grids.converged.objectives}
    vars: [grid_name: converged]
    <<: *train
  train_phrases:
    matrix:
      dataset: ${more_grids.phrases.datasets}
      model: ${more_grids.phrases.models}
      objective: ${more_grids.phrases.objectives}
    vars: [grid_name: phrases]
    <<: *train

  report:
    wdir: ../..
    cmd: python -m studies.readings.report
    deps:
      - ${study}/extensions.py
      - ${study}/report.py
      - ${study}/results
      - ${study}/data
      - pipeline
    outs:
      - ${study}/reports: {cache: false, persist: true}
