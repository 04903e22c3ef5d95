"""One thin step per stage: read the catalog, call an algorithm, write back in bulk."""
