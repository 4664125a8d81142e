"""Billing: the pure rules of metering and pricing, the controller's job that meters, and `berth bill`."""
