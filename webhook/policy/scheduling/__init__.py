"""Pods against nodes, and against host and floating resources."""
