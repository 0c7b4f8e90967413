"""Benchmarks. They start the product the way the tests do, so they borrow the tests' harness."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
