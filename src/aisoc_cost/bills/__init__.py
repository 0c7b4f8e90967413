"""Providers' bills: reading them, fetching them, and setting them beside the ledger."""
