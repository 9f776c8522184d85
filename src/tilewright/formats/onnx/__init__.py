"""ONNX models: `file` reads one without its weights, `trace` finds every shape, and `reader` makes the network."""
