"""Turns collected photos into a clean, balanced, masked and frozen dataset."""
