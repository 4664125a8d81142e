"""What both servers need to be a process: logs, metrics, HTTP and TLS."""
