"""Sources, readers, tokens, splits, label noise and word vectors."""
