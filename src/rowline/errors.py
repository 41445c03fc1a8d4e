"""The errors that rowline raises on purpose."""


class RowlineError(Exception):
    """Something that the user can mend. The message is one line, with the cause and the remedy."""
