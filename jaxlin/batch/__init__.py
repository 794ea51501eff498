"""Many fits at once: their folds, their rows and their batches."""
