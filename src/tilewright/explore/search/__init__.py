"""Branch and bound over designs."""
