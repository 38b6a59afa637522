"""The Python API for experiments: `ltta.evaluate` and the inputs that it takes."""
