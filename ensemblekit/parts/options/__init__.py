"""A part's annotated fields are its only schema. This package checks, converts and describes them."""
