"""Rules over commits, and the alerts that they raise."""
