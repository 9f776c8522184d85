"""Lower bounds on what a candidate, or the rest of a mapping, can cost."""
