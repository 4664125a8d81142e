"""Why a sandbox cannot run."""


class SandboxError(Exception):
    pass
