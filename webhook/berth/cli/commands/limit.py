"""The `berth limit` commands, which manage ResourceLimits."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Exit, Option

from berth.api.berth import Berth
from berth.api.limits.format import FormName, Limit
from berth.api.limits.limits import LimitUpdate
from berth.cli.base import group, pairs, with_berth, with_berth_as_installed
from berth.cli.files import read_file
from berth.cli.flags import AllNamespaces
from berth.cli.output import Format, Output, complain, emit, say, show, table, warn
from berth.cli.render.limits import describe_step, print_effects, print_sync
from berth.model.formats import format_since
from berth.model.limit_schema import LimitData

app = group("Manage ResourceLimits: the placement and size that pods get.")


Name = Annotated[str, Argument(help="The ResourceLimit.")]
OptionalName = Annotated[str | None, Argument(help="May come from the file instead.")]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="Unless given, Berth's own.")]
File = Annotated[
    str | None, Option("--filename", "-f", help="A request body or a ConfigMap; - is standard input.")
]


def _size(meaning: str) -> Any:
    return Option(metavar="QUANTITY", help=meaning)


@dataclass(frozen=True)
class Flags:
    """The flags that `berth limit create` and `update` share."""

    cpu: Annotated[str | None, _size("The server container's CPU request, such as 500m.")] = None
    memory: Annotated[str | None, _size("Its memory request, such as 512Mi.")] = None
    cpu_limit: Annotated[str | None, _size("Its CPU limit. Unless given, the request.")] = None
    memory_limit: Annotated[str | None, _size("Its memory limit. Unless given, the request.")] = None
    ephemeral_storage: Annotated[str | None, _size("Its request for the node's disk.")] = None
    ephemeral_storage_limit: Annotated[str | None, _size("Its limit on the node's disk.")] = None
    node_selector: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A label that the node must have.")
    ] = None
    node_affinity: Annotated[str | None, Option(metavar="JSON|YAML", help="A pod's nodeAffinity.")] = None
    tolerations: Annotated[
        str | None, Option(metavar="JSON|YAML", help="A list of tolerations, as in a pod.")
    ] = None
    volume: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZE[:CLASS]", help="The size and class of the pod's volume NAME."),
    ] = None
    resource: Annotated[
        list[str] | None, Option(metavar="NAME=COUNT", help="A host or floating resource.")
    ] = None
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="KEY- removes it.")] = None
    description: Annotated[str | None, Option(help="What it is for, for people to read.")] = None

    def as_options(self) -> dict[str, Any]:
        limits: dict[str, Any] = {
            key: text for key in LimitData.model_fields if isinstance(text := getattr(self, key, None), str)
        }
        volumes = {
            name: dict(zip(("size", "storage_class"), text.split(":", 1), strict=False))
            for name, text in pairs(self.volume, "--volume").items()
        }
        merged: dict[str, dict[str, Any]] = {
            "node_selector": pairs(self.node_selector, "--node-selector"),
            "resources": pairs(self.resource, "--resource"),
            "volumes": volumes,
        }
        removals = [text for text in self.label or () if text.endswith("-") and "=" not in text]
        added = pairs((text for text in self.label or () if text not in removals), "--label")
        return {
            "limits": limits | {key: added for key, added in merged.items() if added},
            "labels": dict.fromkeys(text.removesuffix("-") for text in removals) | added,
            "description": self.description,
        }


def _confirm(limit: Limit, done: str) -> None:
    say(f"ResourceLimit {limit.name} {done} (ConfigMap {limit.namespace}/{limit.config_map})")


@app.command()
@with_berth
async def create(
    berth: Berth,
    flags: Flags,
    name: OptionalName = None,
    file: File = None,
    form: Annotated[
        FormName | None,
        Option(help="How to store it. Unless given, as in the file, or plain, which JSON calls specified."),
    ] = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Create a ResourceLimit from flags, a file, or both."""
    body = read_file(file) if file else None
    created = await berth.limits.create(name, body=body, form=form, namespace=namespace, **flags.as_options())
    show(created, output, lambda limit: _confirm(limit, "created"))


@app.command()
@with_berth_as_installed
async def update(
    berth: Berth,
    flags: Flags,
    name: OptionalName = None,
    file: File = None,
    unset: Annotated[
        list[str] | None, Option(metavar="KEY", help="Remove a key, such as node_selector.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Change nothing, and list who would be changed or refused.")
    ] = False,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Change a ResourceLimit, for new pods only. A flag changes one value; a file replaces all the limits."""
    body = read_file(file) if file else None
    updated = await berth.limits.update(
        name, body=body, unset=unset or (), namespace=namespace, dry_run=dry_run, **flags.as_options()
    )
    show(updated, output, _confirm_update)
    if not dry_run or updated.effects is None:
        warn(updated.warnings)


def _confirm_update(update: LimitUpdate) -> None:
    limit = update.limit
    if update.dry_run:
        print_effects(update)
    _confirm(limit, "would be updated" if update.dry_run else "updated")
    if not update.dry_run and any(effect.pods for effect in update.effects or ()):
        complain(
            f"Running pods keep what they have, until: berth limit sync {limit.name} -n {limit.namespace}"
        )


@app.command()
@with_berth_as_installed
async def sync(
    berth: Berth,
    name: Annotated[
        str | None, Argument(help="The ResourceLimit. Without one, the pods that came past admission.")
    ] = None,
    account: Annotated[str | None, Option(help="Only this account's pods, to try a change first.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Change nothing, and list what would be done.")
    ] = False,
    parallel: Annotated[
        int, Option(min=1, help="How many workloads at a time. An account's go in turn.")
    ] = 3,
    seconds: Annotated[
        int, Option("--timeout", min=1, metavar="SECONDS", help="For each resize or rollout.")
    ] = 300,
    keep_going: Annotated[bool, Option("--keep-going", help="Go on after a workload has failed.")] = False,
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", help="The limit's, or Berth's own. Without a limit, the pods', or all."),
    ] = None,
    output: Output = None,
) -> None:
    """Bring running pods up to date: in place if only their size changed, or else by a rolling restart."""
    ended = itertools.count(1)
    result = await berth.limits.sync(
        name,
        namespace=namespace,
        account=account,
        dry_run=dry_run,
        parallel=parallel,
        timeout_seconds=seconds,
        keep_going=keep_going,
        on_step=lambda step: complain(f"[{next(ended)}] {describe_step(step)}"),
    )
    show(result, output, print_sync)
    if not result.succeeded:
        raise Exit(1)


@app.command()
@with_berth
async def get(berth: Berth, name: Name, namespace: Namespace = None, output: Output = None) -> None:
    """Show a ResourceLimit."""
    limit = await berth.limits.get(name, namespace=namespace)
    shown = limit.to_json()
    emit(shown if output else {key: value for key, value in shown.items() if value}, output or Format.YAML)
    warn(f"it is invalid, and refuses its pods: {error}" for error in limit.errors)


@app.command("list")
@with_berth_as_installed
async def list_them(
    berth: Berth,
    selector: Annotated[str, Option("--selector", "-l", help="A label query, as for kubectl.")] = "",
    first: Annotated[int | None, Option(min=1, help="At most this many.")] = None,
    after: Annotated[str | None, Option(help="Go on from this endCursor.")] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = None,
) -> None:
    """List ResourceLimits."""
    page = await berth.limits.list(
        namespace=namespace, all_namespaces=all_namespaces, selector=selector, first=first, after=after
    )
    if output:
        emit(page.to_json(), output)
    elif not page.limits:
        complain(f"No ResourceLimits found in {page.namespace or 'any namespace'}.")
    else:
        headers = ["namespace", "name", "cpu", "memory", "state", "age", "outdated", "description"]
        table(headers, (_row(limit, page.outdated_pods) for limit in page.limits))
        if page.has_next_page:
            complain(f"There are more: add --after {page.end_cursor}")


def _row(limit: Limit, outdated: Mapping[str, int] | None) -> list[object]:
    state = "Invalid" if limit.errors else "Deleting" if limit.deleted_at else "Active"
    sizes = [limit.limits.get(key, "-") for key in ("cpu", "memory")]
    age = format_since(limit.created_at) if limit.created_at else "-"
    pods = "?" if outdated is None else outdated.get(f"{limit.namespace}/{limit.name}", 0)
    return [limit.namespace, limit.name, *sizes, state, age, pods, limit.description]


@app.command()
@with_berth_as_installed
async def delete(
    berth: Berth,
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Delete it although pods that need it will be refused.")
    ] = False,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Delete a ResourceLimit. One that is in use is only marked, and goes with its last reference."""
    deletion = await berth.limits.delete(name, namespace=namespace, force=force)
    show(deletion, output, lambda done: say(done.message))
