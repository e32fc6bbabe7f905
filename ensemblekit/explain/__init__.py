"""Seeing into a trained model: its structure, which columns matter, and why a row got its answer."""
