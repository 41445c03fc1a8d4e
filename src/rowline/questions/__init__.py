"""One definition of each question about rows, for the command, Python, HTTP and MCP."""
