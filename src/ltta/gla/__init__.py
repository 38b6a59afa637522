"""Generalized Logit Adjustment (GLA; Zhu et al., 2023), and the fine-tuned models that it combines with zero-shot CLIP.

Unlike the test-time methods, these models are trained on labelled images.
"""
