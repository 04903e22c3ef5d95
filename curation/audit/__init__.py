"""Audits an existing dataset: the findings of `curate`, leaks between its splits, and the files that report them."""
