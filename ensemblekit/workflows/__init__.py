"""What users call: fit, predict, evaluate, cross-validate, compare and tune."""
