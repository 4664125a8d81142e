"""Berth's Python API. The names in `__init__.pyi` are public, and nothing else in this package is."""

import lazy_loader

# Each name is imported on first use, since the command and the servers start through this package too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
