"""Where to save: findings of waste, what-ifs, and what caching has already saved."""
