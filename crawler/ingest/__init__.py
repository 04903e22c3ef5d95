"""Lists, downloads and validates photos, and writes them to the catalog and the store."""
