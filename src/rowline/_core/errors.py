"""The errors that rowline raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

FILES_GONE = "files of this commit are gone (vacuumed or expired)"
OUT_OF_MEMORY = (
    "ran out of memory; allow the process 1.5 GB, or 15 times its largest row if that is more"
)


class RowlineError(Exception):
    """Something that the user can fix. The message is one line, with the cause and the remedy."""


class NoSuchTableError(RowlineError):
    """The location could be read, and holds no table of any installed format."""


class NotFoundError(RowlineError):
    """The store knows no such table, column, commit or run."""


class ForbiddenError(RowlineError):
    """The server does not show this to its reader."""


class NoSuchVersionError(RowlineError):
    """The table's history has no such version, or no longer."""


class UnknowableError(RowlineError):
    """An answer cannot be worked out, and retrying will not help.

    Events report the `reason`. It names no file, because a path can hold partition values.
    """

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(detail or reason)
        self.reason = reason


class FileGoneError(UnknowableError):
    """A file does not exist, usually because of VACUUM or snapshot expiry."""

    def __init__(self, location: str) -> None:
        super().__init__(FILES_GONE, f"{location} does not exist")


class SinkError(RowlineError):
    """The send failed, and either the event or the receiver may be at fault, as with HTTP 500.

    The message reaches logs and dead letters, so it must hold no secret.
    """

    status: int | None = None
    """The receiver's HTTP status, if it gave one."""
    reply: bytes = b""
    """The body that came with the status. It may echo a secret, so it is never printed."""


class UnavailableError(SinkError):
    """The receiver takes no events now. The sink is paused, and the event is sent again."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class RejectedError(SinkError):
    """The receiver will never take this event. It becomes a dead letter."""


def needs_extra(what: str, extra: str) -> str:
    """The message for a feature whose optional packages are not installed."""
    return f"{what} needs an extra: pip install 'rowline[{extra}]'"


def newer_format(what: str, found: object, known: object) -> RowlineError:
    return RowlineError(
        f"{what} has format {found}, and this rowline reads up to {known}; upgrade rowline"
    )


def safe_message(error: BaseException) -> str:
    """Our own error's message. Another library's may quote a secret, so only its type is named."""
    return str(error) if isinstance(error, RowlineError) else f"{type(error).__name__} was raised"


def validation_message(error: Exception) -> str:
    """msgspec's message, with each field named without the `$.` of its JSON path."""
    return str(error).replace("$.", "")


def damaged(what: str, location: str, cause: object) -> RowlineError:
    words = " ".join(str(cause).split())[:200]
    return RowlineError(f"the {what} {location} is damaged ({words}); restore it from a copy")


def refuse_encrypted(data: bytes) -> None:
    """Tell an encrypted Iceberg or Parquet file from a damaged one, by its first bytes."""
    if data.startswith((b"AGS1", b"PARE")):
        raise UnknowableError("the table's files are encrypted, which rowline does not support")


@contextmanager
def decoding(what: str, location: str) -> Iterator[None]:
    """Report a failure to decode a file as damage. Decoders raise all sorts on bad bytes."""
    try:
        yield
    except RowlineError:
        raise
    except MemoryError as error:
        raise RowlineError(
            f"ran out of memory reading the {what} {location}; allow the process more, "
            "or, if the file should need little, it is damaged: restore it from a copy"
        ) from error
    except Exception as error:
        raise damaged(what, location, str(error) or type(error).__name__) from error


def pruned_notice(before: datetime) -> str:
    return f"the store's history before {before.isoformat(' ', 'seconds')[:19]} UTC has been pruned"
