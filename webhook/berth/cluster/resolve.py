"""Looking up the Account, Plan and ResourceLimit that govern a pod, for admission and commands alike."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import INVALID, ApiError, ignoring, unless_forbidden
from berth.cluster.kinds import Kind
from berth.model.account import AccountSpec
from berth.model.base import Object
from berth.model.bounds import Bounds
from berth.model.core import WebhookConfiguration
from berth.model.labels import LabelSelector, Requirement, is_object_name
from berth.model.names import (
    ACCOUNT_LABEL,
    ENFORCEMENT_CONFIG_MAP,
    RESOURCE_PREFIX,
    SCHEDULER,
    SHARED_NAMESPACES,
    is_exempt,
)
from berth.model.pod import UNFINISHED, Pod
from berth.model.quantity import Amounts
from berth.model.resource_limit import Form, InvalidLimit, ResourceLimit
from berth.model.resource_names import DeviceClasses
from berth.policy.charge import devices
from berth.policy.injection import reference as references
from berth.policy.injection.standing import Standing, standing_of
from berth.policy.injection.volumes import claims_to_check
from berth.policy.pod_policy import PodPolicy, Reason, Reference, Tenant, Violation
from berth.policy.quota.caps import class_to_check
from berth.policy.quota.surge import Successor, successor_of

T = TypeVar("T", bound=Object)

_OFF_KEY = "berth.mcp/enforcement-is-off"
# The manifests leave `objectSelector` out, so applying them again does not undo this.
MATCHES_NOTHING = LabelSelector(
    match_expressions=(
        Requirement(key=_OFF_KEY, operator="Exists"),
        Requirement(key=_OFF_KEY, operator="DoesNotExist"),
    )
)
_SUSPENDED = Violation(
    Reason.SUSPENDED,
    "The account is suspended, so it gets no new pod and no more storage; ask an administrator to resume it",
)


class Objects(Protocol):
    system_namespace: str

    async def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None: ...


class Source(Objects, Protocol):
    async def bounds(self, namespace: str) -> Bounds:
        """What the namespace's LimitRanges and ResourceQuotas allow."""

    async def device_classes(self) -> DeviceClasses | None:
        """Each DeviceClass's extended resource name, such as `nvidia.com/gpu`. None if unknown."""

    async def floating(self, names: Collection[str]) -> frozenset[str] | None:
        """Return those of `names` that are floating resources, or None if new pods must not be gated now."""

    async def has_autoscaler(self) -> bool: ...


def lets_pods_by(configuration: WebhookConfiguration) -> bool:
    return any(webhook.object_selector == MATCHES_NOTHING for webhook in configuration.webhooks)


@dataclass(frozen=True)
class Settings:
    shared_namespaces: tuple[str, ...] = SHARED_NAMESPACES
    """The namespaces configured to share their ResourceLimits. `is_shared` says whether one really does."""
    scheduler_name: str = SCHEDULER

    @classmethod
    def of(
        cls, system_namespace: str, shared_namespaces: tuple[str, ...] | None, scheduler_name: str = SCHEDULER
    ) -> "Settings":
        """Build Settings. If `shared_namespaces` is None, they are Berth's own and the MCP orchestrator's."""
        if shared_namespaces is None:
            shared_namespaces = tuple(dict.fromkeys((system_namespace, *SHARED_NAMESPACES[1:])))
        return cls(shared_namespaces, scheduler_name)


async def enforcement_mode(source: Objects) -> str:
    setting = await source.get(kinds.CONFIG_MAPS, ENFORCEMENT_CONFIG_MAP, source.system_namespace)
    return setting.data.get("mode", "on") if setting else "on"


async def resolve_account(source: Source, account: str | None, settings: Settings) -> PodPolicy:
    """Read the policy that all pods of an account share. `account` is None for a namespace without one."""
    mode = await enforcement_mode(source)
    policy = PodPolicy(observe=mode in ("observe", "off"), scheduler_name=settings.scheduler_name)
    if account is None:
        return policy
    if not is_object_name(account):
        message = (
            f"The namespace's label {ACCOUNT_LABEL} is {account!r}, which no Account can be called; "
            "use lower-case letters, digits, '-' and '.'"
        )
        return replace(policy, violations=(Violation(Reason.ACCOUNT, message),))
    found = await source.get(kinds.ACCOUNTS, account)
    spec = found.spec if found else AccountSpec()
    plan = await source.get(kinds.PLANS, spec.plan)
    missing = f"The Plan {spec.plan!r} does not exist; create it, or change the Account's plan"
    return replace(
        policy,
        tenant=Tenant(account, spec, spec.allowance(plan) if plan else None),
        violations=(_SUSPENDED,) if spec.suspended else () if plan else (Violation(Reason.ACCOUNT, missing),),
        observe=mode == "off" if spec.suspended else policy.observe or spec.mode == "observe",
    )


async def resolve_namespace(source: Source, namespace: str, settings: Settings) -> PodPolicy:
    found = await source.get(kinds.NAMESPACES, namespace)
    return await resolve_account(source, found.account if found else None, settings)


async def is_shared(source: Objects, namespace: str, settings: Settings) -> bool:
    configured = settings.shared_namespaces
    if namespace not in configured:
        return False
    # A tenant may be allowed to read the shared limits, and not their namespace.
    stored = await unless_forbidden(source.get(kinds.NAMESPACES, namespace))
    return references.shares_limits(namespace, stored, configured)


async def _limits_in(source: Source, name: str, namespace: str) -> list[ResourceLimit | InvalidLimit]:
    forms = Form if is_object_name(name) else ()
    maps = [await source.get(kinds.LIMITS, form.prefix + name, namespace) for form in forms]
    return [config_map.limit for config_map in maps if config_map and config_map.limit]


async def find_limit(
    source: Source, reference: Reference, namespace: str, account: AccountSpec | None, settings: Settings
) -> ResourceLimit | Violation:
    """Find the ResourceLimit that a reference names, shared namespaces first, or say why there is none."""
    shared = list(settings.shared_namespaces)
    for place in settings.shared_namespaces:
        if found := await _limits_in(source, reference.name, place):
            if await is_shared(source, place, settings):
                break
            shared.remove(place)
    else:
        is_searched = namespace in references.search_path(namespace, shared, account)
        found = await _limits_in(source, reference.name, namespace) if is_searched else []
    path = references.search_path(namespace, shared, account)
    return references.choose_limit(reference, account, path, found)


async def limit_in_force(
    source: Source, name: str, namespace: str, settings: Settings
) -> ResourceLimit | None:
    """Return the ResourceLimit that Berth would inject into a new pod of `namespace` that asks for `name`.

    None if there is no usable one, or in observe mode.
    """
    try:
        policy = await resolve_namespace(source, namespace, settings)
    except ApiError as error:
        if not error.is_invalid:
            raise
        return None  # Its Account or Plan is unreadable, which must not end the work for all others.
    account = policy.tenant.spec if policy.tenant else None
    found = await find_limit(source, Reference(name, ""), namespace, account, settings)
    return None if policy.observe or isinstance(found, Violation) else found


async def resolve_pod(source: Source, pod: Pod, namespace: str, settings: Settings) -> PodPolicy:
    policy = await resolve_namespace(source, namespace, settings)
    if policy.tenant and policy.allowance:
        classes, tenant = await source.device_classes(), policy.tenant
        if classes:
            tenant = replace(tenant, allowance=policy.allowance.with_classes(classes))
        policy = replace(policy, tenant=tenant, device_classes=classes, bounds=await source.bounds(namespace))
    policy = await resolve_within(source, pod, namespace, policy, settings)
    names = [name for name in (*devices(pod), *(policy.limit.limits if policy.limit else ())) if "/" in name]
    if names:
        policy = replace(policy, device_classes=await source.device_classes())
    if asked := [name for name in names if name.startswith(RESOURCE_PREFIX)]:
        policy = replace(policy, floating=await source.floating(asked))
    return replace(policy, has_autoscaler=True) if await source.has_autoscaler() else policy


async def resolve_within(
    source: Source, pod: Pod, namespace: str, policy: PodPolicy, settings: Settings
) -> PodPolicy:
    """Add to a namespace's `policy` the pod's own PriorityClass, ResourceLimit and volume claims."""
    if name := class_to_check(pod, policy.allowance):
        # A tenant that runs `berth check` may have no right to read it.
        found = await unless_forbidden(source.get(kinds.PRIORITY_CLASSES, name))
        policy = replace(policy, priority_class=found)
    account = policy.tenant.spec if policy.tenant else None
    owner = references.template_name(pod)
    template = await source.get(kinds.TEMPLATES, owner, namespace) if owner else None
    chosen = references.choose_reference(
        pod, account, template if template and template.is_template else None
    )
    if not isinstance(chosen, Reference):
        return replace(policy, violations=(*policy.violations, chosen)) if chosen else policy
    limit = await find_limit(source, chosen, namespace, account, settings)
    if isinstance(limit, Violation):
        return replace(policy, reference=chosen, violations=(*policy.violations, limit))
    claims = {
        name: claim.spec
        for name in claims_to_check(pod, limit)
        if (claim := await source.get(kinds.VOLUME_CLAIMS, name, namespace))
    }
    return replace(policy, reference=chosen, limit=limit, claims=claims)


async def resolve_successor(source: Source, pod: Pod, namespace: str, amounts: Amounts) -> Successor | None:
    """Gather the facts needed to judge whether a new pod may replace an old one in a rolling update.

    `amounts` is the new pod's charge. Return None if the pod has no controller, and so cannot be a
    replacement.
    """
    kind, _, name = pod.workload.partition("/")
    rollout = await source.get(kinds.ROLLOUTS, name, namespace) if kind == kinds.ROLLOUTS.kind else None
    return successor_of(
        pod, namespace, amounts, rollout is not None and rollout.spec.strategy.moves_traffic_first
    )


class Standings:
    """Compares running pods with today's policy, reading each namespace's policy only once."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source = source
        self._settings = settings
        self._by_namespace: dict[str, PodPolicy] = {}

    async def of(self, pod: Pod) -> Standing:
        source, namespace = self._source, pod.metadata.namespace
        if is_exempt(namespace, source.system_namespace):
            return Standing()
        with ignoring(INVALID):
            if namespace not in self._by_namespace:
                self._by_namespace[namespace] = await resolve_namespace(source, namespace, self._settings)
            policy = self._by_namespace[namespace]
            return standing_of(pod, await resolve_within(source, pod, namespace, policy, self._settings))
        return Standing()  # Its Account or Plan is unreadable, which must not end the work for others.

    async def read(self, client: Client, namespace: str) -> AsyncIterator[tuple[Pod, Standing]]:
        """Yield each unfinished pod, with a Standing that says how it compares with the current policy.

        An empty `namespace` means all namespaces.
        """
        async for pod in client.each(kinds.PODS, namespace, fieldSelector=UNFINISHED):
            yield pod, await self.of(pod)
