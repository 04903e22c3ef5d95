"""Read-only queries: status, statistics, search and details."""
