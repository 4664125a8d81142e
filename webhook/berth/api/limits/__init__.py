"""ResourceLimits: storing them, and bringing running pods up to date with them."""
