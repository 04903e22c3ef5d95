"""Reviewers' decisions, questions, queues and audits."""
