"""From a user's own file to an answer and a model."""
