"""Photo stores, object storage and directory synchronization."""
