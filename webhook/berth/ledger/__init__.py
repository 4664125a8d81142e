"""Granting room exactly once among any number of processes. docs/architecture.md has the rules."""
