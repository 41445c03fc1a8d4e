"""Who says it: table log readers and the row diff."""
