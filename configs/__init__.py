"""Hydra configs, and the tables that describe data sets and backbones."""
