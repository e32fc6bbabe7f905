"""Changes of representation, fitted on the rows of the learner that has them."""
