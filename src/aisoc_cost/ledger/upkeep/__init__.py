"""Long jobs that run beside a server: copying, checking, pruning and repricing."""
