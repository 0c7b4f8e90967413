"""A tenant's statement for a calendar month."""
