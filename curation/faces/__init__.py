"""Finds, aligns, measures and embeds faces."""
