"""The Python API behind `berth check`, which works with a cluster or offline."""

from collections.abc import Mapping

from berth.api.check.inputs import Inputs, merge_labels, sort_documents
from berth.api.check.results import Check, SizeCheck, Violation
from berth.api.check.workloads import check_workloads
from berth.api.common.arguments import Quantity, as_text, checked
from berth.api.common.documents import Manifests, as_documents, check_objects
from berth.api.common.overlay import Overlay
from berth.api.common.quota import count_account
from berth.billing.pricing import monthly_cost
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.resolve import Settings, resolve_account
from berth.model.errors import BadInput
from berth.model.formats import format_amounts, in_units
from berth.model.labels import check_object_name
from berth.model.limit_schema import check_bytes
from berth.model.names import CPU, DEFAULT_PLAN, DISK, MEMORY, SIZES
from berth.model.pod import Container, Pod, PodSpec, Resources
from berth.model.quantity import parse_size
from berth.model.workload import Workload
from berth.policy.forecast.forecast import forecast
from berth.policy.quota.caps import remaining
from berth.runtime.shipped import shipped_plans


async def _check_size(
    overlay: Overlay, settings: Settings, account: str, asked: Mapping[str, Quantity], warnings: list[str]
) -> SizeCheck:
    """Predicts whether the account could add a pod with one container that has the `asked` limits.

    Sizes that are left out get the plan's defaults.
    """
    limits = {SIZES[name]: checked(parse_size, as_text(size)) for name, size in asked.items()}
    for name in asked.keys() - {CPU}:
        checked(check_bytes, limits[SIZES[name]])
    container = Container(name="main", resources=Resources().but(limits=limits))
    workload = Workload.of_pod(Pod(spec=PodSpec(containers=(container,))))
    policy = await resolve_account(overlay, account, settings)
    result = forecast(workload, policy, (await count_account(overlay, account)).used or {}, {}, None)
    left = remaining(policy.allowance, result.used_after) if policy.allowance else {}
    message = next(iter(result.warnings()), "") if policy.observe else result.refusal
    message = message or f"It fits, and would leave {format_amounts(left)}."
    if policy.tenant and (
        policy.tenant.spec.default_resource_limit or policy.tenant.spec.resource_limit_rules
    ):
        message += " The Account's ResourceLimits may give a pod another size: check its manifest with -f."
    return SizeCheck(
        allowed=not result.is_refused,
        message=message,
        violations=tuple(map(Violation.of, result.violations)),
        quota_left={name: in_units(value) for name, value in left.items()},
        warnings=tuple(warnings),
        monthly_cost=monthly_cost(result.charge, 1, policy.allowance.prices) if policy.allowance else None,
    )


class Checker:
    """Predicts what admission would do with manifests, and writes nothing.

    An object in the manifests is used in place of the cluster's object of the same kind and name.
    """

    def __init__(self, client: Client | None, settings: Settings) -> None:
        """Creates a Checker, offline if `client` is None. Users call `Berth.connect` or `Berth.offline`."""
        self._cluster = client
        self._settings = settings

    async def _read(
        self, manifests: Manifests | None, namespace: str | None, account: str | None
    ) -> tuple[Overlay, Inputs]:
        client, overlay = self._cluster, Overlay(self._cluster)
        if client is None:
            for plan in shipped_plans():
                overlay.put(kinds.PLANS, plan)
        documents = [] if manifests is None else check_objects(as_documents(manifests))
        inputs = sort_documents(documents, overlay, namespace or (client.namespace if client else "default"))
        await merge_labels(overlay)
        if account is not None:
            is_open = await overlay.get(kinds.ACCOUNTS, checked(check_object_name, account))
            if client and not is_open:
                inputs.notes.append(
                    f"there is no Account {account!r}; "
                    f"its first pod would open one on the plan {DEFAULT_PLAN}"
                )
        return overlay, inputs

    async def check(
        self, manifests: Manifests, *, namespace: str | None = None, account: str | None = None
    ) -> Check:
        """Forecasts what admission would do with the workloads and volume claims in `manifests`.

        With `account`, the manifests' namespaces are treated as belonging to that account.
        """
        overlay, inputs = await self._read(manifests, namespace, account)
        if account:
            for item, _ in (*inputs.workloads, *inputs.claims):
                overlay.assign(item.metadata.namespace, account)
        return await check_workloads(overlay, self._settings, inputs)

    async def check_size(
        self,
        account: str,
        *,
        cpu: Quantity | None = None,
        memory: Quantity | None = None,
        disk: Quantity | None = None,
        manifests: Manifests | None = None,
    ) -> SizeCheck:
        """Predicts whether `account` has room for one more pod, whose one container has these limits.

        An omitted `cpu`, `memory` or `disk` takes the plan's default.
        """
        overlay, inputs = await self._read(manifests, None, account)
        if inputs.workloads:
            raise BadInput("give either workloads or sizes, not both")
        asked = {
            name: size for name, size in ((CPU, cpu), (MEMORY, memory), (DISK, disk)) if size is not None
        }
        return await _check_size(overlay, self._settings, account, asked, inputs.notes)
