"""Reading calls and their sums."""
