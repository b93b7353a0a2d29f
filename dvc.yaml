# fetch → prepare → plan → vectors → train, baselines and timing → report, once for each paper's grid.
# Results are listed under `metrics` because there `cache: false` leaves the run cache on.
stages:
  read:
    foreach: ${datasets}
    do:
      cmd: python -m pipeline stage read ${key}
      deps: ["${item.files[0]}", "${item.files[-1]}", pipeline/stages/read.py, pipeline/io, pipeline/data]
      params: ["datasets.${key}"]
      outs: ["data/own/${key}.json"]

  fetch:
    foreach: ${grid.datasets}
    do:
      cmd: python -m pipeline stage fetch grid ${item}
      deps: &fetch [pipeline/stages/fetch.py, pipeline/data, data/own]
      outs: ["data/rows/grid/${item}.json"]
  fetch_linear:
    foreach: ${linear.datasets}
    do:
      cmd: python -m pipeline stage fetch linear ${item}
      deps: *fetch
      outs: ["data/rows/linear/${item}.json"]

  prepare:
    foreach: ${grid.datasets}
    do:
      cmd: python -m pipeline stage prepare grid ${item}
      deps: ["data/rows/grid/${item}.json", pipeline/stages/prepare.py, pipeline/data, pipeline/splitters,
             pipeline/tasks, pipeline/kernels, pipeline/common]
      params: [protocol]
      outs: ["data/prepared/grid/${item}.safetensors"]
  prepare_linear:
    foreach: ${linear.datasets}
    do:
      cmd: python -m pipeline stage prepare linear ${item}
      deps: ["data/rows/linear/${item}.json", pipeline/stages/prepare.py, pipeline/data, pipeline/splitters,
             pipeline/tasks, pipeline/kernels, pipeline/common]
      params: [protocol]
      outs: ["data/prepared/linear/${item}.safetensors"]

  link:
    desc: Points to the inputs that may be absent, such as a local vector file, so that their content is tracked.
    cmd: python -m pipeline stage link
    deps: [pipeline/stages/link.py, pipeline/experiment/workspace.py, pipeline/data/word_vectors.py]
    params:
      - params.yaml:
    outs:
      - data/links: {cache: false}

  plan:
    desc: Checks the parameters, and writes the settings and a digest of the code that each experiment uses.
    cmd: python -m pipeline stage plan
    deps: [pipeline, data/prepared, data/links]
    params:
      - params.yaml:
    outs: [data/plan, data/planned.json]

  vectors:
    cmd: python -m pipeline stage vectors
    deps:
      [pipeline/stages/vectors.py, pipeline/experiment/word_vectors.py, pipeline/data,
       data/plan/vectors.json, data/prepared, data/links/vectors]
    params: [vectors]
    outs: [data/vectors]

  train:
    matrix:
      dataset: ${grid.datasets}
      model: ${grid.models}
      objective: ${grid.objectives}
    cmd: python -m pipeline stage train ${item.dataset}-${item.model}-${item.objective}
    deps:
      - data/plan/${item.dataset}-${item.model}-${item.objective}.json
      - data/prepared/grid/${item.dataset}.safetensors
      - data/vectors/${item.dataset}-${item.model}.safetensors
    metrics:
      - results/${item.dataset}-${item.model}-${item.objective}.json: {cache: false}
  train_linear:
    matrix:
      dataset: ${linear.datasets}
      model: [linear]
      objective: ${linear.objectives}
    cmd: python -m pipeline stage train ${item.dataset}-${item.model}-${item.objective}
    deps:
      - data/plan/${item.dataset}-${item.model}-${item.objective}.json
      - data/prepared/linear/${item.dataset}.safetensors
    metrics:
      - results/${item.dataset}-${item.model}-${item.objective}.json: {cache: false}

  baselines:
    foreach: ${grid.datasets}
    do:
      cmd: python -m pipeline stage baselines ${item}
      deps: ["data/plan/baselines/${item}.json", "data/prepared/grid/${item}.safetensors"]
      metrics:
        - results/baselines/${item}-svm.json: {cache: false}
        - results/baselines/${item}-majority.json: {cache: false}

  timing:
    cmd: python -m pipeline stage timing
    deps: [data/plan, data/prepared, data/vectors]
    params: [timing]
    metrics:
      - results/timing.json: {cache: false}

  report:
    cmd: python -m pipeline stage report
    deps: [pipeline, results, data/planned.json, data/prepared, data/vectors, data/links]
    outs:
      - reports: {cache: false, persist: true}

metrics:
  - reports/metrics.json

plots:
  - accuracy:
      template: bar_horizontal
      title: Mean test accuracy
      x: accuracy
      y: {reports/plots/accuracy.csv: objective}
  - learning:
      template: pipeline/report/templates/curves.json
      title: Mean validation score
      x: epoch
      y: {reports/plots/epochs.csv: dev_score}
  - weights:
      template: pipeline/report/templates/curves.json
      title: The weight on cross-entropy
      x: epoch
      y: {reports/plots/epochs.csv: ce_weight}
