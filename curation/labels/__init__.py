"""Checks that each tagged face is the person whom its tag names."""
