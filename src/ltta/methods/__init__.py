"""Test-time adaptation methods, which map embeddings to logits. They do not depend on files, Lightning or labels."""
