"""One file per kind of model; `pipeline/inference/model.py` has their contract."""
