"""Right-sizing: from each day's use to `berth recommend`."""
