"""One call to a sink, with whatever it raises turned into an outcome."""

from collections.abc import Sequence

from rowline.collector.sinks import BatchSink, Sink, SinkError


def attempt(sink: Sink, event: bytes) -> SinkError | None:
    try:
        sink.send(event)
    except SinkError as failure:
        return failure.with_traceback(None)
    except Exception as error:
        # Nobody has checked this error's text for secrets.
        return SinkError(f"the sink raised {type(error).__name__}")
    return None


def attempt_batch(sink: BatchSink, events: Sequence[bytes]) -> bool:
    """Whether the batch went through. If not, single sends will find the cause."""
    if len(events) < 2:
        return False
    try:
        sink.send_batch(events)
    except Exception:
        return False
    return True
