"""The demo project and the ORL sample files."""
