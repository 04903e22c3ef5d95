"""Frozen datasets: their format, and how they are planned, written, compared and exported."""
