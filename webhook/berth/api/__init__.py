"""The use cases, with typed results. Nothing here prints."""
