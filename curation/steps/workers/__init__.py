"""Batch functions that run in worker processes, without a catalog."""
