"""Berth: an admission webhook and scheduler extender for MCP server pods."""
