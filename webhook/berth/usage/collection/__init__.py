"""The controller's job that collects usage, stores it and raises alerts."""
