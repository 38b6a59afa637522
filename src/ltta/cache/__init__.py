"""Persistent caches: a key-value store on SQLite, and content hashes of files."""
