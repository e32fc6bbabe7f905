"""Writing a model in a form that other software runs."""
