"""Finds copies of a photo: embeddings propose pairs, and their pixels decide."""
