"""Generators of the files that `make generate` keeps in step with their sources."""
