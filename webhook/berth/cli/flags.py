"""The flags that Berth shares with kubectl. `berth --help` imports this, so it imports nothing slow."""

from typing import Annotated

from typer import Option

Kubeconfig = Annotated[str | None, Option("--kubeconfig", help="As for kubectl.")]
Context = Annotated[str | None, Option("--context", help="As for kubectl.")]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="As for kubectl.")]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="As for kubectl.")]
