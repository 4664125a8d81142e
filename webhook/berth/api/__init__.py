"""Berth's Python API, which the commands use too. It returns typed results, and never prints."""
