"""Why a sandbox cannot run."""


class SandboxError(Exception):
    pass


class BadChoice(SandboxError):
    """What was asked for cannot be, on any machine."""
