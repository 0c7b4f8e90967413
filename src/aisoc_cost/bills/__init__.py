"""Providers' bills: reading them, fetching them, and setting them beside the ledger."""

# No bill is too old to be seen: a window costs only as much as the days in it that hold something.
MAX_WINDOW_DAYS = 36_500
