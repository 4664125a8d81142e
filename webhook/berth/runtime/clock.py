"""Telling which of two things happened first in this process."""

from itertools import count

moment = count(1).__next__
"""A number that is higher at each call. Two readings of a clock can be equal."""
