"""A real control plane on loopback, with Berth installed."""
