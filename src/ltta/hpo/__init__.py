"""Hyperparameter optimization: runs W&B sweep files locally, without an account or a network."""
