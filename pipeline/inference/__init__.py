"""A saved model in use. It imports no training code."""
