"""Exports of a frozen dataset, one format a module."""
