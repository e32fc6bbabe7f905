"""The protocols: what a learner, loss, updater, combiner, transform and metric must do."""
