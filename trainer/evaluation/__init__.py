"""Measures how well a model tells people apart. Nothing here imports PyTorch."""
