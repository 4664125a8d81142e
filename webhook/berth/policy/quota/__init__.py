"""Pods and workloads against their account's plan."""
