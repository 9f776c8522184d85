"""Readers and writers of files: ours, ONNX and other tools'."""
