"""The admission endpoints, and who may call them."""

from collections.abc import Callable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from webhook.admission.advice import WorkloadAdvice, validate_limit
from webhook.admission.pods import PodAdmission
from webhook.admission.resource_sets import ResourceSetAdmission
from webhook.admission.review import MAX_BODY_BYTES, endpoint
from webhook.cluster.kinds import WORKLOADS
from webhook.model.pod import Pod
from webhook.model.resource_limit import LimitConfigMap
from webhook.model.resource_set import ResourceSet
from webhook.model.workload import Workload
from webhook.runtime.http import caller_address, timed


def refuse_tenants(is_tenant: Callable[[str], bool]) -> Middleware:
    """The API server presents no credentials by default, so a tenant's pod could pass itself off as it."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_tenant(caller_address(request)):
            raise web.HTTPForbidden(text="pods in an account's namespace may not call Berth")
        return await handler(request)

    return guard


def admission_app(
    pods: PodAdmission, resource_sets: ResourceSetAdmission, workloads: WorkloadAdvice
) -> web.Application:
    # One path for each webhook entry, so that a late namespace cache never reads as "no quota".
    handlers = {
        f"{verb}/{group}-pods": endpoint(Pod, ["Pod"], partial(decide, in_account=group == "account"))
        for verb, decide in (("mutate", pods.mutate), ("validate", pods.validate))
        for group in ("account", "other")
    }
    handlers["validate/resource-sets"] = endpoint(
        ResourceSet, ["ResourceSet"], resource_sets.validate, advisory=True
    )
    handlers["validate/limits"] = endpoint(LimitConfigMap, ["ConfigMap"], validate_limit, advisory=True)
    handlers["validate/workloads"] = endpoint(Workload, list(WORKLOADS), workloads.warn, advisory=True)
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes(web.post(f"/{path}", timed(path, handler)) for path, handler in handlers.items())
    return app
