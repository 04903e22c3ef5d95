"""The entry points (CLI, dashboard and workers), and the services that they share."""
