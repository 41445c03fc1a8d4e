"""S3, GCS and Azure through obstore."""

import functools
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from rowline._core.errors import RowlineError
from rowline.emitters.storage.object_store import azure, gcs, s3
from rowline.emitters.storage.object_store.bucket import Bucket
from rowline.emitters.storage.object_store.failures import explain

__all__ = ["Bucket", "connect"]

SILENCE_SECONDS = 30.0

_CLOUDS = {"s3": (s3.store, "aws_"), "gs": (gcs.store, "google_")}
_AZURE = (azure.store, "azure_")


def connect(scheme: str, authority: str, options: Mapping[str, Any]) -> Bucket:
    """A bucket or container, with the cloud's usual credentials unless `options` has others.

    Options start with `aws_`, `google_` or `azure_`, and each cloud takes its own alone.
    """
    prefix = _CLOUDS.get(scheme, _AZURE)[1]
    own = frozenset(item for item in options.items() if item[0].startswith(prefix))
    variables = frozenset(item for item in os.environ.items() if item[0].startswith(prefix.upper()))
    return _shared(scheme, authority, own, variables)


# A client holds a connection pool and the root certificates: too much to have one for each table.
@functools.lru_cache(maxsize=64)
def _shared(
    scheme: str, authority: str, options: frozenset[tuple[str, Any]], variables: frozenset[Any]
) -> Bucket:
    # obstore's own defaults retry for three minutes, which reads as a hang, and give a whole
    # download 30 seconds, which a large file on a slow link exceeds.
    silence = timedelta(seconds=SILENCE_SECONDS)
    retry = {"max_retries": 4, "retry_timeout": silence}
    client = {"read_timeout": silence, "timeout": 20 * silence}
    url = f"{scheme}://{authority}"
    try:
        store = _CLOUDS.get(scheme, _AZURE)[0](authority, dict(options), client, retry)
    except Exception as error:
        raise RowlineError(f"cannot reach {url}: {explain(error, scheme)}") from None
    return Bucket(url, store)
