"""The `berth usage` commands, which show and record containers' measured use."""

import signal
from typing import Annotated

from typer import Argument, Exit, Option

from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete, group, with_berth
from berth.cli.files import arriving_samples
from berth.cli.flags import Namespace
from berth.cli.output import Output, complain, emit, say
from berth.cli.render.usage import print_containers, print_history
from berth.model.errors import BadInput
from berth.usage.usage import ContainerUsage

app = group("See what containers really use, and record samples.")

POD = "POD | NAMESPACE/POD[/CONTAINER]"
Container = Annotated[str | None, Option("--container", "-c", help="Unless given, the server container.")]
AccountName = Annotated[str | None, Option("--account", help="The account that the pods belong to.")]


async def _find(
    berth: Berth, subject: str, namespace: str | None, container: str | None, account: str | None
) -> tuple[ContainerUsage, ...]:
    match subject.split("/"):
        case [name] | ["pod" | "pods", name]:
            pass
        case [namespace, name] if namespace:
            pass
        case [namespace, name, container] if namespace:
            pass
        case _:
            raise BadInput(f"{subject!r} is not {POD}")
    return await berth.usage.of_pod(name, namespace=namespace, container=container, account=account)


@app.command()
@with_berth
async def record(
    berth: Berth,
    file: Annotated[str, Option("--filename", "-f", help="JSON lines or an array; - is standard input.")],
    output: Output = None,
) -> None:
    """Store samples from your own daemon. Bad lines are reported by number, and the others are kept."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's own cannot interrupt a read.
    recorded = refused = 0
    for lines in arriving_samples(file):
        recording = await berth.usage.record(line for _, line in lines)
        for index, cause in recording.refused.items():
            complain(f"line {lines[index][0]}: {cause}")
        recorded, refused = recorded + recording.recorded, refused + len(recording.refused)
    if output:
        emit({"recorded": recorded, "refused": refused}, output)
    else:
        say(f"{recorded} sample(s) recorded, {refused} refused")
    if refused:
        raise Exit(1)


@app.command()
@with_berth
async def show(
    berth: Berth,
    subject: Annotated[str | None, Argument(metavar=f"[{POD}]", help="The pod or container to show.")] = None,
    account: AccountName = None,
    container: Container = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Show a pod's containers now, or with --account all of an account's."""
    if subject:
        containers = await _find(berth, subject, namespace, container, account)
        if output:
            emit(containers[0].to_json(), output)
        else:
            print_containers(containers)
        return
    if not account:
        raise BadInput("give a pod, or --account NAME")
    async with even_if_incomplete(
        berth.usage.of_account(account, namespace=namespace, container=container)
    ) as usage:
        if output:
            emit(usage.to_json(), output)
        elif usage.containers:
            print_containers(usage.containers)
        else:
            called = f" called {container}" if container else ""
            inside = f" in {namespace}" if namespace else ""
            complain(f"The account {account} has no containers{called}{inside}.")


@app.command()
@with_berth
async def history(
    berth: Berth,
    subject: Annotated[str, Argument(metavar=POD, help="The pod or container to show.")],
    account: AccountName = None,
    container: Container = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Show a container's peak in each of the last 24 hours."""
    usage = (await _find(berth, subject, namespace, container, account))[0]
    if output:
        emit(usage.history_json(), output)
    elif usage.history:
        print_history(usage)
    else:
        complain(f"{usage.id} has no samples from the last 24 hours.")
