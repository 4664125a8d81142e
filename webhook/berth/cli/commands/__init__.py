"""One module for each command or group. None imports another."""
