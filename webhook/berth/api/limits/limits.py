"""`Limits`, the part of the Python API that manages ResourceLimits: the placement and size of pods."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from pydantic import model_serializer
from pydantic.alias_generators import to_snake

from berth.api.common.arguments import as_text, distinct_names
from berth.api.common.documents import Manifests, as_documents
from berth.api.common.overlay import Overlay
from berth.api.common.quota import namespaces_of, require_account
from berth.api.limits.effects import LimitEffect, count_outdated, effects_of, reach_of
from berth.api.limits.format import Draft, FormName, Limit
from berth.api.limits.plan import SyncStep, plan_sync
from berth.api.limits.sync import LimitSync, Syncer
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import retrying, unless_forbidden
from berth.cluster.finalizers import remove_finalizer, set_finalizer
from berth.cluster.installation import published_settings
from berth.cluster.limits import list_limits, read_dependants
from berth.cluster.resolve import Settings
from berth.model.base import Key
from berth.model.errors import AlreadyExists, BadInput, NotFound, Refused
from berth.model.formats import MAX_LISTED
from berth.model.labels import check_label_key, check_label_value
from berth.model.limit_schema import LimitData
from berth.model.names import LIMIT_FINALIZER
from berth.model.resource_limit import Form, LimitConfigMap, ResourceLimit
from berth.model.result import NotInJson, Result, UnlessEmpty, named

_MERGED_KEYS = ("node_selector", "resources", "volumes")


@dataclass(frozen=True)
class LimitPage(Result):
    limits: Annotated[tuple[Limit, ...], named("data")]
    end_cursor: str | None
    has_next_page: bool
    namespace: NotInJson[str | None]
    """The namespace that was listed, or None for all."""
    outdated_pods: UnlessEmpty[Mapping[str, int] | None]
    """By NAMESPACE/NAME, the running pods with an earlier version. None if the caller may not see them."""


@dataclass(frozen=True)
class LimitUpdate(Result):
    limit: Limit
    effects: tuple[LimitEffect, ...] | None
    """One for each workload that gets the changed limit. None if the caller may not see them."""
    dry_run: bool

    @property
    def warnings(self) -> list[str]:
        if self.effects is None:
            return [
                "you may not list the pods and workloads that get it, so its effect on them is not checked"
            ]
        found = [
            f"{effect.namespace}/{effect.workload}: {text}"
            for effect in self.effects
            for text in effect.problems
        ]
        more = len(found) - MAX_LISTED
        return [*found[:MAX_LISTED], f"and {more} more, which a dry run lists"] if more > 0 else found

    @model_serializer
    def _as_json(self) -> dict[str, Any]:
        """Returns the updated limit as JSON, with the forecast effects on workloads added after a dry run.

        The limit's JSON can be edited and passed to `update` again.
        """
        if not self.dry_run:
            return self.limit.to_json()
        effects = None if self.effects is None else [effect.to_json() for effect in self.effects]
        return self.limit.to_json() | {"dryRun": True, "effects": effects}


@dataclass(frozen=True)
class LimitDeletion(Result):
    success: bool = field(default=True, init=False)
    name: NotInJson[str]
    is_gone: NotInJson[bool]
    """False if the limit is only marked for deletion."""
    used_by: NotInJson[tuple[str, ...]]
    message: str


def _given(name: str | None, body: Manifests | None, namespace: str | None, home: str) -> Draft:
    documents = [] if body is None else as_documents(body)
    if body is not None and len(documents) != 1:
        raise BadInput(f"the input must hold one ResourceLimit, not {len(documents)}")
    draft = Draft.read(documents[0]) if documents else Draft()
    for what, given, found in (("name", name, draft.name), ("namespace", namespace, draft.namespace)):
        if given and found and given != found:
            raise BadInput(f"the {what} is given as {given!r}, and is {found!r} in {documents[0].file}")
    if not (name or draft.name):
        raise BadInput("give the limit's name")
    return replace(draft, name=name or draft.name, namespace=namespace or draft.namespace or home)


def _edited(
    draft: Draft,
    limits: Mapping[str, Any] | None,
    labels: Mapping[str, str | None] | None,
    description: str | None,
) -> Draft:
    data = {}
    for key, value in ((to_snake(key), value) for key, value in (limits or {}).items()):
        had = draft.values.get(key)
        if key in _MERGED_KEYS and isinstance(value, Mapping):
            value = (had if isinstance(had, dict) else {}) | dict(value)
        is_structured = value is None or isinstance(value, Mapping | list | tuple)
        data[key] = json.dumps(value, default=as_text) if is_structured else as_text(value)
    merged = {**(draft.labels or {}), **(labels or {})}
    return replace(
        draft.with_data(data),
        description=draft.description if description is None else description,
        labels={key: value for key, value in merged.items() if value is not None},
    )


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


class Limits:
    """Manages ResourceLimits, as `berth.limits`. The namespace is Berth's own unless given.

    `limits` has a ConfigMap's keys, such as `{"cpu": "1", "node_selector": {"gpu": "true"}}`. A `body` is a
    whole request body or ConfigMap, and the other arguments apply on top of it.
    """

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    async def _both_forms(self, name: str, namespace: str) -> list[LimitConfigMap]:
        found = [await self._client.get(kinds.LIMITS, form.prefix + name, namespace) for form in Form]
        return [stored for stored in found if stored and stored.form]

    async def _find(self, name: str, namespace: str | None) -> LimitConfigMap:
        namespace = namespace or self._client.system_namespace
        match await self._both_forms(name, namespace):
            case [found]:
                return found
            case [first, second]:
                raise Refused(
                    f"{name} exists in both forms, as {first.key} and {second.key}; delete one with kubectl"
                )
        raise NotFound(f"there is no ResourceLimit {name!r} in {namespace}")

    async def create(
        self,
        name: str | None = None,
        limits: Mapping[str, Any] | None = None,
        *,
        body: Manifests | None = None,
        labels: Mapping[str, str | None] | None = None,
        description: str | None = None,
        form: FormName | None = None,
        namespace: str | None = None,
    ) -> Limit:
        draft = _edited(
            _given(name, body, namespace, self._client.system_namespace), limits, labels, description
        )
        manifest = _validated(draft, Form[form.upper()] if form else draft.form or Form.PLAIN)
        if existing := await self._both_forms(draft.name, draft.namespace):
            raise AlreadyExists(f"{draft.name} already exists, as the ConfigMap {existing[0].key}")
        return Limit.of(await self._client.create(kinds.LIMITS, manifest))

    async def update(
        self,
        name: str | None = None,
        limits: Mapping[str, Any] | None = None,
        *,
        body: Manifests | None = None,
        unset: Iterable[str] = (),
        labels: Mapping[str, str | None] | None = None,
        description: str | None = None,
        namespace: str | None = None,
        dry_run: bool = False,
    ) -> LimitUpdate:
        """Updates a ResourceLimit, and reports the effects on the workloads that use it.

        `limits` changes only the keys that it names, `body` replaces all keys, and `unset` removes keys. A
        label whose value is None is removed.
        """
        given = _given(name, body, namespace, self._client.system_namespace)
        removed = {to_snake(key) for key in distinct_names(unset, "unset")}

        async def attempt() -> LimitUpdate:
            stored = await self._find(given.name, given.namespace)
            draft = Draft.of(stored)
            if absent := removed - {*LimitData.model_fields, *stored.data, *stored.binary_data}:
                raise BadInput(f"a limit has no key {', '.join(sorted(absent))}")
            if body is not None:
                draft = replace(
                    given,
                    labels=draft.labels if given.labels is None else given.labels,
                    description=draft.description if given.description is None else given.description,
                )
            manifest = _validated(
                _edited(draft.without(removed), limits, labels, description),
                stored.form or Form.PLAIN,
                is_orchestrators=stored.is_orchestrators,
            )
            # In a merge patch, what is to go must be named, with null.
            manifest["data"] = dict.fromkeys(stored.data) | manifest["data"]
            manifest["binaryData"] = None
            metadata = manifest["metadata"]
            metadata["labels"] = dict.fromkeys(stored.metadata.labels) | metadata["labels"]
            write = partial(self._client.patch, kinds.LIMITS, stored.key, manifest, if_version=stored.version)
            changed = await write(dryRun="All")
            effects: tuple[LimitEffect, ...] | None = ()
            if dry_run or changed.limit != stored.limit:
                effects = await unless_forbidden(effects_of(self._client, self._settings, stored, changed))
            return LimitUpdate(Limit.of(changed if dry_run else await write()), effects, dry_run)

        return await retrying(attempt)

    async def sync(
        self,
        name: str | None = None,
        *,
        namespace: str | None = None,
        account: str | None = None,
        dry_run: bool = False,
        parallel: int = 3,
        timeout_seconds: float = 300,
        keep_going: bool = False,
        on_step: Callable[[SyncStep], None] = lambda _: None,
    ) -> LimitSync:
        """Resizes or restarts the pods that lack the present version of the ResourceLimit `name`.

        Without a name, it replaces the pods that lack something admission would have enforced, in `namespace`
        or everywhere. The timeout is for each step. No step starts once one has failed, unless `keep_going`.
        `on_step` is called with each step as it ends. With `account`, only that account's pods are touched.
        """
        if parallel < 1 or not timeout_seconds > 0:
            raise BadInput("parallel is at least 1, and the timeout is above 0")
        stored, limit, reach = None, None, namespace or ""
        if name is not None:
            stored = await self._find(name, namespace)
            if not isinstance(stored.limit, ResourceLimit):
                raise Refused(f"{name} is not a valid ResourceLimit: {'; '.join(stored.errors())}")
            limit, reach = stored.limit, await reach_of(self._client, stored.key.namespace, self._settings)
        tasks = await plan_sync(self._client, self._settings, reach, stored)
        if account is not None:
            await require_account(self._client, kinds.ACCOUNTS, account)
            members = await namespaces_of(Overlay(self._client), account)
            tasks = [task for task in tasks if task.step.namespace in members]
        if dry_run:
            return LimitSync(name, tuple(task.step for task in tasks), True)
        syncer = Syncer(self._client, self._settings, limit, timeout_seconds, on_step)
        return LimitSync(name, await syncer.run(tasks, parallel, keep_going=keep_going), False)

    async def get(self, name: str, *, namespace: str | None = None) -> Limit:
        return Limit.of(await self._find(name, namespace))

    async def delete(self, name: str, *, namespace: str | None = None, force: bool = False) -> LimitDeletion:
        """Deletes a ResourceLimit, or if it is in use, marks it to be deleted once nothing uses it.

        With `force`, it is deleted even while in use.
        """
        client, key = self._client, (await self._find(name, namespace)).key
        # Letting go cannot be undone, so it goes by admission's settings of now, whatever the caller's are.
        settings = await published_settings(client) or self._settings
        used_by = tuple((await read_dependants(client, settings.shared_namespaces)).get(key, ()))
        users, is_held = ", ".join(used_by), bool(used_by) and not force

        async def hold() -> None:
            stored = await self._find(name, namespace)
            if stored.is_orchestrators:
                raise Refused(
                    f"{name} is the orchestrator's, and is used by {users}", "delete it there, or use {force}"
                )
            if LIMIT_FINALIZER not in stored.metadata.finalizers:
                await set_finalizer(client, kinds.LIMITS, stored, LIMIT_FINALIZER, present=True)

        # The controller adds and removes this finalizer too, but may be down, or a moment behind.
        if is_held:
            await retrying(hold)
        await client.delete(kinds.LIMITS, key)
        marked = f"ResourceLimit {name} is marked for deletion"
        if is_held:
            message = f"{marked}, and keeps working while it is used by {users}"
            return LimitDeletion(name, False, used_by, message)
        await remove_finalizer(client, kinds.LIMITS, key, LIMIT_FINALIZER)
        if left := await client.get(kinds.LIMITS, key.name, key.namespace):
            message = f"{marked}, and waits for {', '.join(left.metadata.finalizers)}"
            return LimitDeletion(name, False, used_by, message)
        was_used = f"; it was used by {users}" if users else ""
        return LimitDeletion(name, True, used_by, f"ResourceLimit {name} deleted{was_used}")

    async def list(
        self,
        *,
        namespace: str | None = None,
        all_namespaces: bool = False,
        selector: str = "",
        first: int | None = None,
        after: str | None = None,
    ) -> LimitPage:
        """Lists one page of ResourceLimits, sorted by namespace and name.

        `first` is the page size, and by default there is no maximum. To get the next page, pass the previous
        page's `end_cursor` as `after`.
        """
        if first is not None and first < 1:
            raise BadInput("first is at least 1")
        scope = "" if all_namespaces else namespace or self._client.system_namespace
        found = await list_limits(self._client, scope, selector)
        if after:
            place, _, name = after.rpartition("/")
            start = (place or scope, name)
            found = [stored for stored in found if (stored.metadata.namespace, stored.limit_name) > start]
        page = tuple(map(Limit.of, found[:first]))
        cursor = None
        if page:
            cursor = f"{page[-1].namespace}/{page[-1].name}" if all_namespaces else page[-1].name
        reach = await reach_of(self._client, scope, self._settings)
        counts = await unless_forbidden(count_outdated(self._client, self._settings, reach)) if page else {}
        names = {Key(limit.namespace, limit.config_map): f"{limit.namespace}/{limit.name}" for limit in page}
        outdated = None if counts is None else {names[key]: counts[key] for key in names if key in counts}
        return LimitPage(page, cursor, len(page) < len(found), scope or None, outdated)
