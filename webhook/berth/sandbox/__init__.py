"""The sandbox: a real Kubernetes control plane on loopback, with Berth installed."""
