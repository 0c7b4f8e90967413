"""Running the service: tenants, keys and own prices. Each change is checked, and written to the audit log."""
