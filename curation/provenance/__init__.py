"""The `explain` and `verify` commands."""
