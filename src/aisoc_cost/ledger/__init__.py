"""The store. All SQL lives here, and runs unchanged on SQLite and PostgreSQL."""
