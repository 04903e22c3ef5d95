"""Background tasks: whole commands that the dashboard or the scheduler starts in detached processes."""
