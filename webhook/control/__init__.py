"""Upkeep that runs beside admission."""
