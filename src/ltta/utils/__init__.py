"""Utilities that all packages share: files, hashing, serialization, logging, devices and tensor operations."""
