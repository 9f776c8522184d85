"""Provably best mappings of neural networks onto accelerators."""
