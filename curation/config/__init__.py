"""The TOML loader, the settings classes and the service URLs."""
