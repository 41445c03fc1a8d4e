"""Class paths of the Java programs in tests/pom.xml."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import alone
from support.shared import REPOSITORY

POM = REPOSITORY / "tests" / "pom.xml"
QUICK_JVM = [
    *("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
    *["-XX:+UseTransparentHugePages"] * (sys.platform == "linux"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
]
"""For a JVM that lives for a few minutes, on few cores."""
JAVA_OPTIONS = ["-Xmx384m", *QUICK_JVM]
"""For a server that starts quickly and stays small."""


def jars(profile):
    """The jars of one profile, fetched on first use. Skips the test without Java or Maven."""
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("needs Java 17 and Maven")
    digest = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    listing = REPOSITORY / ".cache" / f"{profile}-{digest}.classpath"
    with alone("maven"):
        if not (listing.exists() and all(jar.exists() for jar in _listed(listing))):
            goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
            subprocess.run(["mvn", "-q", "-B", "-f", POM, "-P", profile, *goal], check=True)
    return _listed(listing)


def _listed(listing):
    return [Path(jar) for jar in listing.read_text().strip().split(os.pathsep)]
