"""Tensor Core kernels. docs/kernels.md is the manual.

A layer becomes a `product`; `ranking` orders its configurations by the `model`; `schedule` turns one into a mapping
through the steps of `tensorize`; and `emit` prints that as Triton or CUDA. Only `measure` needs a GPU.
"""
