"""Training: the arguments, the Trainer, whole runs, recipes and studies."""
