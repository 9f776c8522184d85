"""Questions about one design: what limits it, how it bears other costs, and what it is compared with."""
