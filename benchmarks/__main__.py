"""Run every benchmark, each in a process of its own. `python -m benchmarks.NAME --help` shows one's options."""

import subprocess
import sys

ALL = (
    "proxy",
    "budgets",
    "streams",
    "uploads",
    "batches",
    "sdk",
    "traces",
    "shapes",
    "digest",
    "ledger --quick",
    "ledger --quick --postgres --only files sums ingest repricing",
    "ledger --quick --shape company --only files sums ingest repricing",
)

for name, *options in [sys.argv[1:]] if sys.argv[1:] else map(str.split, ALL):
    print(f"\n== {name} {' '.join(options)}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)
