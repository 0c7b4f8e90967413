"""Calls that were made elsewhere and are reported to the ledger."""
