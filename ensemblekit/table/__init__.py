"""Columns, targets and rows, as learners see them."""
