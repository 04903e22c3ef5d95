"""Keeps a project's catalog and store consistent and private."""
