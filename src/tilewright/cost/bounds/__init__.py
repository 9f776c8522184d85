"""Lower bounds on traffic that hold for any mapping, for the mapper and for `explore`."""
