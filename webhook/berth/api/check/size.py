"""Would one container of some size fit an account?"""

from collections.abc import Mapping

from berth.api.check.results import SizeCheck, Violation
from berth.api.common.arguments import Quantity, as_text, checked
from berth.api.common.overlay import Overlay
from berth.api.common.quota import count_account
from berth.billing.pricing import monthly_cost
from berth.cluster.resolve import Settings, resolve_account
from berth.model.formats import format_amounts, in_units
from berth.model.limit_schema import check_bytes
from berth.model.names import CPU, SIZES
from berth.model.pod import Container, Pod, PodSpec, Resources
from berth.model.quantity import parse_size
from berth.model.workload import Workload
from berth.policy.forecast.forecast import forecast
from berth.policy.quota.caps import remaining


async def check_size(
    overlay: Overlay, settings: Settings, account: str, asked: Mapping[str, Quantity], warnings: list[str]
) -> SizeCheck:
    """Sizes that are left out are the plan's defaults."""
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
