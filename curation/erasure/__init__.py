"""Erasure of a person, photo, author or site, and retention."""
