"""Saves reviewers' decisions in tests."""

from curation.review.decisions import save_decisions


def commit_decisions(project, requests, reviewer):
    """Save the `DecisionRequest`s in one transaction, and return the id of each decision."""
    with project.catalog.write() as connection:
        return save_decisions(connection, requests, reviewer)
