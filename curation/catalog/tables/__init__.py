"""Every table. Importing this package registers them all."""

from curation.catalog.tables import (
    analysis,
    collection,
    jobs,
    people,
    provenance,
    splits,
    statistics,
    storage,
    verdicts,
)

__all__ = ["analysis", "collection", "jobs", "people", "provenance", "splits", "statistics", "storage", "verdicts"]
