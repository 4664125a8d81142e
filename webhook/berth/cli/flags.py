"""kubectl's flags. `berth --help` imports this, so it imports nothing slow."""

from typing import Annotated

from typer import Option

Kubeconfig = Annotated[str | None, Option("--kubeconfig", help="As for kubectl.", show_default=False)]
Context = Annotated[str | None, Option("--context", help="As for kubectl.", show_default=False)]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="As for kubectl.", show_default=False)]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="As for kubectl.")]
