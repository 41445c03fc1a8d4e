"""The row audit: who changed this row, when, and from what to what."""
