"""Changing a ResourceLimit that pods already have: who is affected, and bringing them up to date."""
