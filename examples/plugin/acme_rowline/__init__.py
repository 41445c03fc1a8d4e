"""An example of a table format and a sink for rowline. Install it beside rowline."""
