"""`berth usage`."""

import sys
from typing import Annotated

from typer import Argument, Option

from webhook.cli.base import BadInput, Namespace, Refused, group, with_client
from webhook.cli.output import Output, complain, emit, say, table
from webhook.cli.record import NOT_FOUND, record
from webhook.cli.usage_view import (
    ContainerView,
    print_containers,
    read_namespace,
    sparkline,
    totals_json,
    views_of,
)
from webhook.cluster import kinds
from webhook.cluster.accounts import namespaces_naming
from webhook.cluster.client import Client
from webhook.cluster.errors import unless_forbidden
from webhook.cluster.events import timestamp
from webhook.model.account import Account
from webhook.model.formats import format_usage
from webhook.model.names import SIZES
from webhook.model.usage import usage_name
from webhook.policy.injection.server import server_name

app = group("See what containers really use, and record samples.")
app.command()(record)

POD = "POD | NAMESPACE/POD[/CONTAINER]"
Container = Annotated[str | None, Option("--container", "-c", help="Unless given, the server container.")]
AccountName = Annotated[str | None, Option("--account", show_default=False)]


async def _find(
    client: Client, subject: str, namespace: str | None, container: str | None, account: str | None
) -> list[ContainerView]:
    """The containers asked for, the server first. What is forbidden looks just like what is absent."""
    match subject.split("/"):
        case [name] | ["pod" | "pods", name]:
            namespace = namespace or client.namespace
        case [namespace, name]:
            pass
        case [namespace, name, container]:
            pass
        case _:
            raise BadInput(f"{subject!r} is not {POD}")

    async def read(namespace: str) -> list[ContainerView]:
        pod = await client.get(kinds.PODS, name, namespace)
        place = await unless_forbidden(client.get(kinds.NAMESPACES, namespace))
        owner = place.account if place else None
        if pod is None or account not in (None, owner):
            return []
        stored = await client.get(kinds.POD_USAGES, usage_name(pod.name, pod.metadata.uid), namespace)
        return sorted(views_of(pod, owner, stored), key=lambda each: each.name != server_name(pod))

    views = await unless_forbidden(read(namespace)) if namespace else None
    if found := [each for each in views or () if container in (None, each.name)]:
        return found
    raise Refused(NOT_FOUND)


async def read_account(client: Client, account: Account) -> list[ContainerView]:
    namespaces = await unless_forbidden(namespaces_naming(client, account.name))
    names = account.status.scope if namespaces is None else namespaces
    return [view for each in names for view in await read_namespace(client, each, account.name)]


@app.command()
@with_client
async def show(
    client: Client,
    subject: Annotated[str | None, Argument(metavar=f"[{POD}]", show_default=False)] = None,
    account: AccountName = None,
    container: Container = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Show a pod's containers now, or with --account all of an account's."""
    if subject:
        views = await _find(client, subject, namespace, container, account)
        data = views[0].to_json()
    elif account:
        stored = await unless_forbidden(client.get(kinds.ACCOUNTS, account))
        if stored is None:
            raise Refused(f"there is no Account {account!r} that you may read")
        views = [
            each
            for each in await read_account(client, stored)
            if container in (None, each.name) and namespace in (None, each.id.partition("/")[0])
        ]
        data = {"accountId": account, **totals_json(views)}
    else:
        raise BadInput("give a pod, or --account NAME")
    if output:
        emit(data, output)
    elif views:
        print_containers(views)
    else:
        called, inside = f" called {container}" * bool(container), f" in {namespace}" * bool(namespace)
        complain(f"The account {account} has no containers{called}{inside}.")


@app.command()
@with_client
async def history(
    client: Client,
    subject: Annotated[str, Argument(metavar=POD, show_default=False)],
    account: AccountName = None,
    container: Container = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Show a container's peak in each of the last 24 hours."""
    view = (await _find(client, subject, namespace, container, account))[0]
    if output:
        emit(view.history_json(), output)
        return
    if not view.history:
        complain(f"{view.id} has no samples from the last 24 hours.")
        return
    if sys.stdout.isatty():
        for resource, measure in view.measures.items():
            peaks = view.hourly(resource)
            top = measure.limit or max(filter(None, peaks), default=1)
            say(f"{resource:<8}{sparkline(peaks, top)}  of {format_usage(resource, top)}")
        say()
    rows = (
        [
            timestamp(point.time),
            *(format_usage(name, point.peaks[name]) if name in point.peaks else "unknown" for name in SIZES),
        ]
        for point in view.history
    )
    table(["hour", *SIZES], rows)
