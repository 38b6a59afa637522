"""Contract checks for methods, which need no test framework, network or pretrained weights."""

from ltta.testing.checks import MethodCheckError, check_method

__all__ = ["MethodCheckError", "check_method"]
