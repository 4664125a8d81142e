"""What the servers need in order to run: logs, metrics, HTTP, TLS and work queues."""
