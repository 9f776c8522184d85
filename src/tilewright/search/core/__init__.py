"""What every strategy stands on: a request as records, its lattice of tiles, and the price and footprint of a cut."""
