"""The loop, folds and early stopping."""
