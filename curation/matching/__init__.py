"""Score normalization, representative faces and look-alike search."""
