"""Typed, validated settings built from the Hydra config.

This package does not import torch, so that a config error is reported without delay.
"""
