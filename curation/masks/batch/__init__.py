"""The `mask` command: photos, files and directories."""
