"""The best plan for a whole network: a shortest path over the places where it is cut. docs/fusion.md has the method."""
