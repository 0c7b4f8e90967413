"""Running the service: tenants, keys, people, budgets and prices. Each change is checked and audited."""
