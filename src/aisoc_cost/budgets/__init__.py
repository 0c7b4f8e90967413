"""The budget breaker. It trips on money that was spent, and on nothing else."""
