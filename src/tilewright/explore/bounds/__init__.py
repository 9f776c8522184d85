"""Lower bounds on what a design costs, which spare most designs the mapper."""
