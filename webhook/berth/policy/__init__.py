"""Berth's rules for admission, quota and scheduling, as pure functions with no I/O."""
