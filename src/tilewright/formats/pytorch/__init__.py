"""PyTorch modules. Only `load_network` imports this, and only for a caller who has imported torch."""
