"""Host and floating resources: publishing them, and reading pools and queues."""
