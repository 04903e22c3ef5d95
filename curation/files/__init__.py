"""File formats, atomic writes and directory walks."""
