"""The tools that an assistant gets, over the Model Context Protocol."""
