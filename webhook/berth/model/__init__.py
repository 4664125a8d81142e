"""Kubernetes' objects and Berth's own, as immutable values with exact numbers."""
