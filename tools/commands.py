"""The command reference, from the commands' own help."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from berth.cli.main import app
from tools.sources import notice

_EVERYWHERE = ("kubeconfig", "context")
_INTRODUCTION = """\
# Commands

`kubectl berth` is the same program as `berth`. Commands find the cluster as kubectl does, through \
`KUBECONFIG`, `--kubeconfig` and `--context`, and act with your own credentials. \
`berth --version` prints the version.

| Exit code | Meaning |
| --- | --- |
| 0 | It worked, or the answer is yes |
| 1 | Something was refused or not found, or a check failed |
| 2 | The call was wrong, or its input could not be read |

[JSON output](json.md) has the fields that each command prints with `-o json` or `-o yaml`.
"""


def commands(command: Any = None, words: str = "berth") -> Iterator[tuple[str, Any]]:
    """Each command that can be run, with the words that name it."""
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield words, command
        return
    for name in sorted(command.commands):
        yield from commands(command.resolve_command(typer.Context(command), [name])[1], f"{words} {name}")


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _row(parameter: Any, context: typer.Context) -> str:
    written, meaning = parameter.get_help_record(context)
    # The help names Python types, such as <list[str]>.
    written = (
        written.replace("<list[str]>", "TEXT...").replace("<str>", "TEXT").replace("<", "").replace(">", "")
    )
    return f"| `{_cell(written)}` | {_cell(meaning).replace('<', '&lt;')} |\n"


def _section(words: str, command: Any) -> str:
    context = typer.Context(command, info_name=words)
    usage = " ".join([words, *command.collect_usage_pieces(context)])
    text = f"\n## {words}\n\n{inspect.cleandoc(command.help)}\n\n```\n{usage}\n```\n"
    if rows := [
        _row(parameter, context) for parameter in command.params if parameter.name not in _EVERYWHERE
    ]:
        text += "\n| Argument or flag | Meaning |\n| --- | --- |\n" + "".join(rows)
    return text


def render() -> str:
    found = dict(commands())
    index = [
        f"| [`{words}`](#{words.replace(' ', '-')}) | {_cell(command.help.splitlines()[0])} |\n"
        for words, command in found.items()
    ]
    return "".join(
        [
            f"<!-- {notice('the help of the commands')} -->\n\n",
            _INTRODUCTION,
            "\n| Command | Does |\n| --- | --- |\n",
            *index,
            *(_section(words, command) for words, command in found.items()),
        ]
    )
