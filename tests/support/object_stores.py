"""The `s3` fixture (SeaweedFS) and the `azure` fixture (Azurite): a fresh bucket on loopback.

Each has `url`, `upload(folder, key)`, `env` (already set in this process, and enough for rowline
and deltalake) and `iceberg` (the same as properties of a pyiceberg catalog, which needs them).
"""

import base64
import contextlib
import hmac
import json
import os
import uuid
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

import pytest
import urllib3

from support.endpoint import free_port, wait_until
from support.programs import from_conda, from_npm, running, shared
from support.proxy import Proxy

ACCESS_KEY, SECRET_KEY = "rowline-test", "throw-away-s3-secret"
ACCOUNT, ACCOUNT_KEY = "rowlinetest", base64.b64encode(b"throw-away-azure-secret").decode()


def variables(endpoint):
    """All that a client of the S3 server needs."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class _Bucket:
    def upload(self, folder, key):
        """Copy a local folder's files to under `key`, and return the URL of the copy."""
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                self.put(f"{key}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{key}"


class S3(_Bucket):
    """Clients go through a proxy, which lists their `requests`. `client` is boto3, and does not."""

    def __init__(self, client, proxy):
        self.client, self.proxy, self.requests = client, proxy, proxy.requests
        self.bucket = f"lake-{uuid.uuid4().hex[:8]}"
        self.url = f"s3://{self.bucket}"
        self.env = variables(proxy.url)
        self.iceberg = {
            "s3.endpoint": proxy.url,
            "s3.region": "us-east-1",
            "s3.access-key-id": ACCESS_KEY,
            "s3.secret-access-key": SECRET_KEY,
        }
        client.create_bucket(Bucket=self.bucket)

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def delete(self, prefix):
        """Remove every key that starts so."""
        pages = self.client.get_paginator("list_objects_v2")
        for page in list(pages.paginate(Bucket=self.bucket, Prefix=prefix)):
            for found in page.get("Contents", ()):
                self.client.delete_object(Bucket=self.bucket, Key=found["Key"])

    def failing(self, status, prefix=""):
        """A block in which keys and listings under a prefix get a status, or "hang"."""

        def matches(request):
            target = urlsplit(request.path)
            key = unquote(target.path).removeprefix(f"/{self.bucket}").lstrip("/")
            return (key or parse_qs(target.query).get("prefix", [""])[0]).startswith(prefix)

        return self.proxy.failing(status, matches)


class Azure(_Bucket):
    """`url` names the account's public host, as tables do; the endpoint in `env` overrides it."""

    def __init__(self, server):
        self.container = f"lake-{uuid.uuid4().hex[:8]}"
        self.url = f"abfss://{self.container}@{ACCOUNT}.dfs.core.windows.net"
        self.endpoint = f"{server}/{ACCOUNT}"
        self.env = {
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
            "AZURE_ALLOW_HTTP": "true",
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY,
        }
        self.iceberg = {
            "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO",
            "adls.account-name": ACCOUNT,
            "adls.account-key": ACCOUNT_KEY,
            **{f"adls.{api}-storage-authority": urlsplit(server).netloc for api in ("blob", "dfs")},
            **{f"adls.{api}-storage-scheme": "http" for api in ("blob", "dfs")},
        }
        self.sas = _account_sas()
        self._put("?restype=container&", b"")

    def put(self, key, data):
        self._put(f"/{quote(key)}?", data)

    def _put(self, target, data):
        url = f"{self.endpoint}/{self.container}{target}{self.sas}"
        reply = urllib3.request("PUT", url, body=data, headers={"x-ms-blob-type": "BlockBlob"})
        assert reply.status == 201, reply.data


def _account_sas():
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z"}
    version = "2018-11-09"
    signed = [ACCOUNT, fields["sp"], fields["ss"], fields["srt"], "", fields["se"], "", "", version]
    digest = hmac.digest(base64.b64decode(ACCOUNT_KEY), "\n".join([*signed, ""]).encode(), "sha256")
    return urlencode({**fields, "sv": version, "sig": base64.b64encode(digest)})


@contextlib.contextmanager
def seaweedfs(folder):
    boto3 = pytest.importorskip("boto3")
    from botocore.exceptions import ClientError

    weed = from_conda("seaweedfs=4.18", "weed")
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    flags = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        # Each bucket takes volumes of its own.
        "volume.max": 5000,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    url = f"http://127.0.0.1:{ports['s3.port']}"
    client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
        "s3", endpoint_url=url
    )

    def takes_writes():
        with contextlib.suppress(ClientError):
            client.create_bucket(Bucket="ready")
        with contextlib.suppress(ClientError):
            return client.put_object(Bucket="ready", Key="ready", Body=b"ready")

    with running([weed, "server", *(f"-{k}={v}" for k, v in flags.items())], folder, url):
        wait_until(takes_writes, "SeaweedFS to take writes")
        yield url, client


@contextlib.contextmanager
def _azurite(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [from_npm("azurite@3.35.0", "azurite-blob"), "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port), "--inMemoryPersistence", "--disableTelemetry"]
    command += ["--skipApiVersionCheck", "--silent"]
    with running(command, folder, url, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}):
        yield url


def use_only(monkeypatch, prefix, env):
    """Set the variables, and drop others with the prefix, which might name a real account."""
    for name in [name for name in os.environ if name.startswith(prefix)]:
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def s3(request, monkeypatch):
    url, client = shared(request, seaweedfs)
    with Proxy(url) as proxy:
        bucket = S3(client, proxy)
        use_only(monkeypatch, "AWS_", bucket.env)
        yield bucket


@pytest.fixture
def azure(request, monkeypatch):
    container = Azure(shared(request, _azurite))
    use_only(monkeypatch, "AZURE_", container.env)
    return container
