"""Kernels for groups of layers: attention, a gated pair of products, and a product with its normalisation."""
