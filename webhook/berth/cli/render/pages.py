"""Rendering HTML pages that have no script and fetch nothing. The templates escape every value."""

import sys
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from berth.model.errors import BadInput


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def write_page(page: str, file: str) -> None:
    if file == "-":
        sys.stdout.buffer.write(page.encode())
        return
    try:
        Path(file).write_text(page, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
