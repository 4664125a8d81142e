"""Printing text, tables, JSON and YAML. Control codes in text from the cluster are always escaped."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any, Protocol, TypeVar

import typer
import yaml
from rich.cells import cell_len, set_cell_size


class Result(Protocol):
    def to_json(self) -> Any: ...


R = TypeVar("R", bound=Result)


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


Output = Annotated[
    Format | None, typer.Option("--output", "-o", help="Print data for scripts.", show_default=False)
]


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(line: str = "", colour: str | None = None) -> None:
    typer.echo(typer.style(printable(line), fg=colour) if colour else printable(line))


def say_first(lines: Sequence[str], most: int) -> None:
    """Prints up to `most` lines, indented, and then how many were left out."""
    for line in lines[:most]:
        say(f"  {line}")
    if len(lines) > most:
        say(f"  and {len(lines) - most} more, which -o json lists")


def complain(text: str) -> None:
    for line in text.split("\n"):
        typer.echo(printable(line), err=True)


def _as_yaml(value: Any) -> str:
    text = yaml.safe_dump(value, sort_keys=False, allow_unicode=True)
    # PyYAML lets some control codes through with the letters, such as those that reverse the text.
    return text if text.replace("\n", "").isprintable() else yaml.safe_dump(value, sort_keys=False)


def emit(value: Any, output: Format) -> None:
    typer.echo(json.dumps(value, indent=2) + "\n" if output is Format.JSON else _as_yaml(value), nl=False)


def show(result: R, output: Format | None, as_text: Callable[[R], None]) -> None:
    if output:
        emit(result.to_json(), output)
    else:
        as_text(result)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table, aligned as kubectl aligns, and never cut to the terminal's width."""
    lines = [[name.upper() for name in headers], *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("   ".join(map(set_cell_size, line, widths)).rstrip())


def bar(percent: float | None) -> str:
    """Draws a percentage as a bar for a terminal. Piped output gets an empty string."""
    if percent is None or not sys.stdout.isatty():
        return ""
    filled = min(10, round(percent / 10))
    return "█" * filled + "░" * (10 - filled) + " "


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain(f"warning: {warning}")
