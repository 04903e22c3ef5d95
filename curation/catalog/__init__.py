"""The SQL catalog: its tables, its connection and its migrations."""
