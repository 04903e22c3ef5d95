"""Adds, lists, pauses, schedules and removes sources."""
