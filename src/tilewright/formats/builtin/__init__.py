"""Well-known networks, built from their published sizes."""
