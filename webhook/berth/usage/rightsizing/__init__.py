"""Recommends container sizes and plans from measured daily usage, for `berth recommend`."""
