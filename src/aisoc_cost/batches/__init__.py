"""Providers' batches: checking their lines on the way in, holding what they could cost, and booking their results."""
