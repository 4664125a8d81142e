"""Recommending sizes for workloads and ResourceLimits, and plans for accounts."""
