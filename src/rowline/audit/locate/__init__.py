"""`rowline locate`: each place that still holds a person's values."""
