"""What containers really use: the rules for samples and alerts, their store, and `berth usage`."""
