"""Workloads as the compiler's steps: ONNX models with their own values, and other networks with random ones."""
