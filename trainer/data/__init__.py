"""Samples, crops, masks and augments the faces of a frozen dataset, and loads them in batches."""
