"""What the ledger is asked: dashboards, breakdowns, statements and exports."""
