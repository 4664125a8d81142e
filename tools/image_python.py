"""Print the path of a Python of the version that the image has, which comes from conda-forge."""

import asyncio
import re
from pathlib import Path

from berth.sandbox.control_plane import fetch_packages

if __name__ == "__main__":
    [version] = set(re.findall(r"^FROM python:([0-9.]+)", Path("Dockerfile").read_text(), re.MULTILINE))
    print(asyncio.run(fetch_packages(f"python-{version}", [f"python {version}.*", "python-gil"])) / "python")
