"""Host names. The client needs this, and not the HTTP server's slow imports."""

import ipaddress


def is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
