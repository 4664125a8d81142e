"""Keeping each account's Statement up to date."""
