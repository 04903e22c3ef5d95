"""Runs work on Celery workers. Messages carry only ids; the catalog holds each work item, its lease and its outcome."""
