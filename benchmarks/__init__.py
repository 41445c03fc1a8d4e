"""Speed and memory, beside a peer on the same data. `python -m benchmarks --help` lists them."""

import sys
from pathlib import Path

# The tests' servers and generators serve here too.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
