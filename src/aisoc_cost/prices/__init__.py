"""Strict prices: a call is priced only by a whole-name match that has a rate for all that it used."""
