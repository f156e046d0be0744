"""A run's folder, its logs, and resuming it."""
