"""Pretrained image and text encoders, their prompts, and cached access to their embeddings."""
