"""The `berth check` command, which predicts what admission would do with manifests."""

from contextlib import AsyncExitStack
from typing import Annotated

from typer import Argument, Exit, Option

from berth.api.check.checker import Checker
from berth.api.check.results import Check, SizeCheck
from berth.cli.base import SchedulerName, SharedNamespaces, read_settings, with_target
from berth.cli.files import read_manifests
from berth.cli.flags import Namespace
from berth.cli.output import Output, show, warn
from berth.cli.render.check import print_check, print_size_check
from berth.cluster.credentials import Target
from berth.cluster.installation import connect_to_berth
from berth.model.errors import BadInput

Size = Annotated[str | None, Option(help="With --account and no file: a container's limit.")]


@with_target
async def check(
    target: Target,
    more: Annotated[
        list[str] | None,
        Argument(metavar="[FILE]...", help="More files, as a shell pattern after -f gives them."),
    ] = None,
    files: Annotated[
        list[str] | None, Option("--filename", "-f", help="A file, a folder, or - for standard input.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Use no cluster: all that governs the pods is in the files.")
    ] = False,
    namespace: Namespace = None,
    account: Annotated[
        str | None, Option(help="Judge as if the namespaces belonged to this account.")
    ] = None,
    cpu: Size = None,
    memory: Size = None,
    disk: Size = None,
    shared_namespaces: SharedNamespaces = None,
    scheduler_name: SchedulerName = None,
    output: Output = None,
) -> None:
    """Show what would happen to pods and workloads. Exits with 1 if any replica would be refused."""
    names = [*(files or ()), *(more or ())]
    is_sized = any(size is not None for size in (cpu, memory, disk)) or not names
    if is_sized and not account:
        raise BadInput("give -f FILE, or --account NAME with --cpu, --memory or --disk")
    documents = read_manifests(names) if names else None
    answer: Check | SizeCheck
    async with AsyncExitStack() as stack:
        client = None if offline else await stack.enter_async_context(connect_to_berth(target))
        checker = Checker(client, await read_settings(client, shared_namespaces, scheduler_name))
        if account and is_sized:
            answer = await checker.check_size(account, cpu=cpu, memory=memory, disk=disk, manifests=documents)
            show(answer, output, print_size_check)
        else:
            answer = await checker.check(documents or [], namespace=namespace, account=account or None)
            show(answer, output, print_check)
    warn(answer.warnings)
    if not answer.allowed:
        raise Exit(1)
