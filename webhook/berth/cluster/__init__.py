"""Talking to the API server: the client, the caches, and the reads and writes that many parts share."""
