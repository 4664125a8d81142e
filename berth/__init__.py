"""Berth's Python API. The names here are public, and nothing under `webhook` is."""

from webhook.api.berth import Berth
from webhook.api.bills import AccountBill, Bill
from webhook.cluster.errors import ApiError, NoCredentials
from webhook.model.errors import AlreadyExists, BadInput, BerthError, Incomplete, NotFound, Refused

__all__ = [
    "AccountBill",
    "AlreadyExists",
    "ApiError",
    "BadInput",
    "Berth",
    "BerthError",
    "Bill",
    "Incomplete",
    "NoCredentials",
    "NotFound",
    "Refused",
]
