"""Process pools, CPU settings and progress reporting."""
