"""SeaweedFS behind a relay that delays each request, as a cloud's object store does.

As a program, the relay: PORT UPSTREAM_PORT SECONDS. It prints its counts for each line on stdin.
"""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

DELAY_SECONDS = 0.03
BUCKET = "lake"


class DistantStore:
    def __init__(self, url, relay, port):
        from obstore.store import S3Store

        from support.object_stores import ACCESS_KEY, SECRET_KEY, variables

        self._relay, self.env = relay, variables(f"http://127.0.0.1:{port}")
        keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
        # Uploads go straight to the server.
        self.put = S3Store(BUCKET, endpoint=url, client_options={"allow_http": True}, **keys).put

    def put_all(self, objects):
        """Pairs of a key, and bytes or a file's path."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda each: self.put(*each, use_multipart=False), objects))

    def counts(self):
        """The requests, and the bytes of the replies, since the last call."""
        print(file=self._relay.stdin, flush=True)
        return tuple(map(int, self._relay.stdout.readline().split()))


@contextmanager
def distant_store(folder):
    from support.endpoint import free_port
    from support.object_stores import seaweedfs

    with seaweedfs(folder) as (url, client):
        client.create_bucket(Bucket=BUCKET)
        port, pipe = free_port(), subprocess.PIPE
        program = [sys.executable, __file__, *map(str, (port, urlsplit(url).port, DELAY_SECONDS))]
        with subprocess.Popen(program, stdin=pipe, stdout=pipe, text=True) as relay:
            store = DistantStore(url, relay, port)
            store.counts()
            yield store


class _Side(asyncio.Protocol):
    """One of the two connections of a relayed pair."""

    other = transport = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.other and self.other.transport:
            self.other.transport.close()


class _Server(_Side):
    def data_received(self, data):
        _COUNTS[1] += len(data)
        self.other.transport.write(data)


class _Client(_Side):
    def connection_made(self, transport):
        self.transport, self.other = transport, _Server()
        self.other.other = self
        transport.pause_reading()
        connect = asyncio.get_running_loop().create_connection
        self._opening = asyncio.create_task(connect(lambda: self.other, "127.0.0.1", sys.argv[2]))
        self._opening.add_done_callback(lambda _: transport.resume_reading())

    def data_received(self, data):
        _COUNTS[0] += data.count(b" HTTP/1.1\r\n")
        asyncio.get_running_loop().call_later(float(sys.argv[3]), self.other.transport.write, data)


_COUNTS = [0, 0]


async def _relay():
    await asyncio.get_running_loop().create_server(_Client, "127.0.0.1", sys.argv[1], backlog=1024)
    while await asyncio.to_thread(sys.stdin.readline):
        print(*_COUNTS, flush=True)
        _COUNTS[:] = 0, 0


if __name__ == "__main__":
    asyncio.run(_relay())
