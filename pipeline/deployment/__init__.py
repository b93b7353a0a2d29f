"""Uses a saved model on files: predicts, evaluates and exports."""
