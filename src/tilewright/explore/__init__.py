"""The architecture generator: every valid design of a space, searched for the best under an area budget."""
