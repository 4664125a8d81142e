"""Containers' measured CPU, memory and disk use: collection, alerts, `berth usage` and `berth recommend`."""
