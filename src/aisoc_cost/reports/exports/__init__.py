"""The ledger as files: run summaries, CSV, and the formats that other tools read."""
