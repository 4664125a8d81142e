"""`berth limit`."""

import json
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Any

from pydantic.alias_generators import to_snake
from typer import Argument, Option

from webhook.cli.base import AllNamespaces, BadInput, Refused, group, pairs, with_client
from webhook.cli.commands.refusals import since
from webhook.cli.commands.serve import DEFAULT_SHARED, SharedNamespaces, read_settings
from webhook.cli.files import read_file
from webhook.cli.limit_format import Draft, response
from webhook.cli.output import Format, Output, complain, emit, say, table
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import retrying
from webhook.cluster.finalizers import remove_finalizer, set_finalizer
from webhook.cluster.limits import list_limits, read_dependants
from webhook.model.labels import check_label_key, check_label_value
from webhook.model.limit_schema import LimitData
from webhook.model.names import LIMIT_FINALIZER, SCHEDULER, SYSTEM_NAMESPACE
from webhook.model.resource_limit import Form, LimitConfigMap

app = group("Manage ResourceLimits: the placement and size that pods get.")


class FormName(StrEnum):
    SPECIFIED = "specified"
    ORCHESTRATOR = "orchestrator"


Name = Annotated[str, Argument(show_default=False)]
OptionalName = Annotated[str | None, Argument(help="May come from the file instead.", show_default=False)]
Namespace = Annotated[str | None, Option("--namespace", "-n", help=f"Unless given, {SYSTEM_NAMESPACE}.")]
File = Annotated[
    str | None, Option("--filename", "-f", help="A request body or a ConfigMap; - is standard input.")
]
Size = Annotated[str | None, Option(metavar="QUANTITY", show_default=False)]
Pairs = Annotated[list[str] | None, Option(metavar="KEY=VALUE", show_default=False)]
Structured = Annotated[str | None, Option(metavar="JSON|YAML", show_default=False)]


@dataclass(frozen=True)
class Flags:
    """What `create` and `update` both take."""

    cpu: Size = None
    memory: Size = None
    cpu_limit: Size = None
    memory_limit: Size = None
    ephemeral_storage: Size = None
    ephemeral_storage_limit: Size = None
    node_selector: Pairs = None
    node_affinity: Structured = None
    tolerations: Structured = None
    volume: Annotated[list[str] | None, Option(metavar="NAME=SIZE[:CLASS]", show_default=False)] = None
    resource: Annotated[
        list[str] | None, Option(metavar="NAME=COUNT", help="A host or floating resource.")
    ] = None
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="KEY- removes it.")] = None
    description: Annotated[str | None, Option(show_default=False)] = None

    def applied_to(self, draft: Draft) -> Draft:
        data = {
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
        for key, added in merged.items():
            if added:
                had = draft.values.get(key)
                data[key] = json.dumps((had if isinstance(had, dict) else {}) | added)
        description = draft.description if self.description is None else self.description
        removals = [each for each in self.label or () if each.endswith("-") and "=" not in each]
        labels = {key: value for key, value in (draft.labels or {}).items() if f"{key}-" not in removals}
        labels |= pairs((each for each in self.label or () if each not in removals), "--label")
        return replace(draft.with_data(data), description=description, labels=labels)


def _draft(name: str | None, file: str | None, namespace: str | None) -> Draft:
    documents = read_file(file) if file else []
    if file and len(documents) != 1:
        raise BadInput(f"{file} must hold one ResourceLimit, not {len(documents)}")
    draft = Draft.read(documents[0]) if documents else Draft()
    for what, given, found in (("name", name, draft.name), ("namespace", namespace, draft.namespace)):
        if given and found and given != found:
            raise BadInput(f"the {what} is {given!r} on the command line and {found!r} in the file")
    if not (name or draft.name):
        raise BadInput("give the limit's name")
    return replace(draft, name=name or draft.name, namespace=namespace or draft.namespace or SYSTEM_NAMESPACE)


def _validated(draft: Draft, form: Form, *, is_orchestrators: bool = False) -> dict[str, Any]:
    manifest = draft.manifest(form, is_orchestrators=is_orchestrators)
    errors = LimitConfigMap.model_validate(manifest).errors()
    for key, value in (draft.labels or {}).items():
        try:
            check_label_key(key)
            check_label_value(value)
        except ValueError as error:
            errors.append(f"metadata.labels.{key}: {error}")
    if errors:
        raise Refused("\n  ".join([f"{draft.name} is not a valid ResourceLimit:", *errors]))
    return manifest


async def _both_forms(client: Client, name: str, namespace: str) -> list[LimitConfigMap]:
    found = [await client.get(kinds.LIMITS, form.prefix + name, namespace) for form in Form]
    return [each for each in found if each and each.form]


async def _find(client: Client, name: str, namespace: str | None) -> LimitConfigMap:
    match await _both_forms(client, name, namespace or SYSTEM_NAMESPACE):
        case [found]:
            return found
        case [first, second]:
            raise Refused(
                f"{name} exists in both forms, as {first.key} and {second.key}; delete one with kubectl"
            )
    raise Refused(f"there is no ResourceLimit {name!r} in {namespace or SYSTEM_NAMESPACE}")


def _confirm(stored: LimitConfigMap, done: str, output: Format | None) -> None:
    if output:
        emit(response(stored), output)
    else:
        say(f"ResourceLimit {stored.limit_name} {done} (ConfigMap {stored.key})")


@app.command()
@with_client
async def create(
    client: Client,
    flags: Flags,
    name: OptionalName = None,
    file: File = None,
    form: Annotated[FormName | None, Option(help="Unless given, the file's, or specified.")] = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Create a ResourceLimit from flags, a file, or both."""
    draft = flags.applied_to(_draft(name, file, namespace))
    manifest = _validated(draft, Form[form.name] if form else draft.form or Form.SPECIFIED)
    if existing := await _both_forms(client, draft.name, draft.namespace):
        raise Refused(f"{draft.name} already exists, as the ConfigMap {existing[0].key}")
    _confirm(await client.create(kinds.LIMITS, manifest), "created", output)


@app.command()
@with_client
async def update(
    client: Client,
    flags: Flags,
    name: OptionalName = None,
    file: File = None,
    unset: Annotated[
        list[str] | None, Option(metavar="KEY", help="Remove a key, such as node_selector.")
    ] = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Change a ResourceLimit, for new pods only. Flags change what they name; a file has all the limits."""
    given = _draft(name, file, namespace)
    removed = {to_snake(each) for each in unset or ()}

    async def attempt() -> LimitConfigMap:
        stored = await _find(client, given.name, given.namespace)
        draft = Draft.of(stored)
        if absent := removed - LimitData.model_fields.keys() - stored.data.keys() - stored.binary_data.keys():
            raise BadInput(f"a limit has no key {', '.join(sorted(absent))}")
        if file:
            labels = draft.labels if given.labels is None else given.labels
            description = draft.description if given.description is None else given.description
            draft = replace(given, labels=labels, description=description)
        manifest = _validated(
            flags.applied_to(draft.without(removed)),
            stored.form or Form.SPECIFIED,
            is_orchestrators=stored.is_orchestrators,
        )
        manifest["data"] = dict.fromkeys(stored.data) | manifest["data"]
        manifest["binaryData"] = None
        manifest["metadata"]["labels"] = (
            dict.fromkeys(stored.metadata.labels) | manifest["metadata"]["labels"]
        )
        return await client.patch(kinds.LIMITS, stored.key, manifest, if_version=stored.version)

    _confirm(await retrying(attempt), "updated", output)


@app.command()
@with_client
async def get(client: Client, name: Name, namespace: Namespace = None, output: Output = None) -> None:
    """Show a ResourceLimit."""
    stored = await _find(client, name, namespace)
    shown = response(stored)
    emit(shown if output else {key: each for key, each in shown.items() if each}, output or Format.YAML)
    for error in stored.errors():
        complain(f"warning: it is invalid, and refuses its pods: {error}")


@app.command("list")
@with_client
async def list_them(
    client: Client,
    selector: Annotated[str, Option("--selector", "-l", help="A label query, as for kubectl.")] = "",
    first: Annotated[int | None, Option(min=1, help="At most this many.", show_default=False)] = None,
    after: Annotated[str | None, Option(help="Go on from this endCursor.", show_default=False)] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = None,
) -> None:
    """List ResourceLimits."""
    scope = "" if all_namespaces else namespace or SYSTEM_NAMESPACE
    found = await list_limits(client, scope, selector)
    if after:
        place, _, name = after.rpartition("/")
        found = [
            each for each in found if (each.metadata.namespace, each.limit_name) > (place or scope, name)
        ]
    page = found[:first]
    has_more = len(page) < len(found)
    cursor = page and (f"{page[-1].metadata.namespace}/" * all_namespaces + page[-1].limit_name)
    if output:
        emit(
            {"data": [response(each) for each in page], "endCursor": cursor or None, "hasNextPage": has_more},
            output,
        )
    elif not page:
        complain(f"No ResourceLimits found in {scope or 'any namespace'}.")
    else:
        table(["namespace", "name", "cpu", "memory", "state", "age", "description"], map(_row, page))
        if has_more:
            complain(f"There are more: add --after {cursor}")


def _row(stored: LimitConfigMap) -> list[str]:
    draft, metadata = Draft.of(stored), stored.metadata
    state = "Invalid" if stored.errors() else "Deleting" if metadata.deletion_timestamp else "Active"
    sizes = [draft.values.get(each, "-") for each in ("cpu", "memory")]
    created = since(metadata.creation_timestamp) if metadata.creation_timestamp else "-"
    return [draft.namespace, draft.name, *sizes, state, created, draft.description or ""]


@app.command()
@with_client
async def delete(
    client: Client,
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Delete it although pods that need it will be refused.")
    ] = False,
    namespace: Namespace = None,
    shared_namespaces: SharedNamespaces = DEFAULT_SHARED,
    output: Output = None,
) -> None:
    """Delete a ResourceLimit. One that is in use is only marked, and goes with its last reference."""
    key = (await _find(client, name, namespace)).key
    shared = read_settings(shared_namespaces, SCHEDULER).shared_namespaces
    users = ", ".join((await read_dependants(client, shared)).get(key, ()))

    async def hold() -> None:
        stored = await _find(client, name, namespace)
        if stored.is_orchestrators:
            raise Refused(
                f"{name} is the orchestrator's, and is used by {users}; delete it there, or use --force"
            )
        if LIMIT_FINALIZER not in stored.metadata.finalizers:
            await set_finalizer(client, kinds.LIMITS, stored, LIMIT_FINALIZER, present=True)

    # Berth holds and lets go too, but may be down, or a moment behind.
    if users and not force:
        await retrying(hold)
    await client.delete(kinds.LIMITS, key)
    if force or not users:
        await remove_finalizer(client, kinds.LIMITS, key, LIMIT_FINALIZER)

    if users and not force:
        message = (
            f"ResourceLimit {name} is marked for deletion, and keeps working while it is used by {users}"
        )
    elif left := await client.get(kinds.LIMITS, key.name, key.namespace):
        holders = ", ".join(left.metadata.finalizers)
        message = f"ResourceLimit {name} is marked for deletion, and waits for {holders}"
    else:
        message = f"ResourceLimit {name} deleted" + (f"; it was used by {users}" if users else "")
    if output:
        emit({"success": True, "message": message}, output)
    else:
        say(message)
