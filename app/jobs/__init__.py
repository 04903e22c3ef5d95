"""Executors: they run a stage's batches in local processes or on a cluster's workers."""
