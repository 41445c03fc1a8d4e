"""A throw-away TLS certificate for loopback."""

import shutil
import subprocess

import pytest


def self_signed(folder):
    """The paths of a new certificate for 127.0.0.1 and of its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost "
        "-addext subjectAltName=IP:127.0.0.1,DNS:localhost"
    )
    subprocess.run(
        [*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return certificate, key
