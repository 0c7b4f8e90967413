"""Where spend is heading, and alerts about it."""
