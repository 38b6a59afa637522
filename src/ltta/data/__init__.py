"""Datasets, image decoding, long-tailed sampling, corruptions and augmented views."""
