"""What is said: commits, row changes, dataset names and events."""
