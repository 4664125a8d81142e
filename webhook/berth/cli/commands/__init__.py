"""The subcommands of `berth`: one module for each command or group. None imports another."""
