"""Names, tokens, plurals and licenses."""
