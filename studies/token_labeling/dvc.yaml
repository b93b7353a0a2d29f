vars:
  - study: studies/token_labeling

stages:
  inputs:
    wdir: ../..
    cmd: python -m pipeline stage inputs --params ${study}/params.yaml
    deps: [pipeline]
    params:
      - studies/token_labeling/params.yaml:
    outs: ["${study}/data"]

  train:
    matrix:
      dataset: ${grid.datasets}
      model: ${grid.models}
    wdir: ../..
    cmd: python -m pipeline stage train ${item.dataset}-${item.model} --params ${study}/params.yaml
    deps:
      - ${study}/data/plan/${item.dataset}-${item.model}
      - ${study}/data/prepared/grid/${item.dataset}.safetensors
      - ${study}/data/vectors/${item.dataset}-${item.model}.safetensors
    metrics:
      - ${study}/results/${item.dataset}-${item.model}: {cache: false}

  baselines:
    foreach: ${grid.datasets}
    do:
      wdir: ../..
      cmd: python -m pipeline stage baselines ${item} --params ${study}/params.yaml
      deps:
        - ${study}/data/plan/baselines/${item}.json
        - ${study}/data/prepared/grid/${item}.safetensors
      metrics:
        - ${study}/results/baselines/${item}-svm.json: {cache: false}
        - ${study}/results/baselines/${item}-majority.json: {cache: false}

  report:
    wdir: ../..
    cmd: python -m studies.task_report ${study}
    deps:
      - studies/task_report.j2
      - studies/task_report.py
      - ${study}/results
      - ${study}/data
      - pipeline
    outs:
      - ${study}/reports: {cache: false, persist: true}
