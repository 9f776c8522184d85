"""The Python function behind each command: it takes paths, names or values and returns a frozen result."""
