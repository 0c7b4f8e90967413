"""Fail if the source could show a cost figure that nothing stands behind."""

import argparse
import sys
from pathlib import Path

from provenance import plants
from provenance.rules import CHECKS, faults
from provenance.source import Source

ROOT = Path(__file__).resolve().parent.parent


def gate() -> int:
    source = Source(ROOT)
    found = {name: list(check(source)) for name, check in CHECKS.items()}
    problems = [problem for name, items in found.items() for problem in faults(name, items)]
    inspected = sum(map(len, found.values()))
    print(*problems, f"Faults: {len(problems)}, in {inspected:,} things inspected by {len(CHECKS)} checks.", sep="\n")
    return 1 if problems else 0


def self_test() -> int:
    problems = list(plants.missed(ROOT))
    print(*problems, f"Self-test failures: {len(problems)}, with {len(plants.PLANTS)} faults planted.", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--self-test", action="store_true", help="plant faults in a copy, and fail if one is missed")
    sys.exit(self_test() if parser.parse_args().self_test else gate())
