"""Filing calls, and keeping the totals in step with them."""
