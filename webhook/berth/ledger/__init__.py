"""Granting quota and resources so that no two processes give away the same room. See docs/architecture.md."""
