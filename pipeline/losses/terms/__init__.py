"""One file per term: a function or module, named as the file is, that gives a loss per example."""
