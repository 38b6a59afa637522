"""Experiments: a grid of streams, each evaluated in Lightning's test loop and stored in an output directory."""
