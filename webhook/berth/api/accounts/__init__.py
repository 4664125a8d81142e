"""Accounts: creating, changing, reading and deleting them, and their tenants' access."""
