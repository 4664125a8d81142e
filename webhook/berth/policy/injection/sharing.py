"""Which namespaces share their ResourceLimits with every tenant."""

from collections.abc import Collection

from berth.model.core import Namespace


def shares_limits(name: str, stored: Namespace | None, configured: Collection[str]) -> bool:
    """An account's namespace never does, or its tenant could size and place other tenants' pods."""
    return name in configured and (stored is None or stored.account is None)
