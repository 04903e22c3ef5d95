"""Use cases that the CLI and the dashboard share."""
