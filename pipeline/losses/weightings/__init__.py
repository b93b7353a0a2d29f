"""One file per weighting; `Weighting` is their contract."""
