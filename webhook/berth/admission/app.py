"""The admission endpoints."""

from functools import partial

from aiohttp import web

from berth.admission.advice import WorkloadAdvice
from berth.admission.claims import ClaimAdmission
from berth.admission.objects import AccountAdmission, LimitAdmission, PlanAdmission, ResourceSetAdmission
from berth.admission.pods import PodAdmission
from berth.admission.review import MAX_BODY_BYTES, Room, endpoint
from berth.cluster.kinds import ROLLOUTS, WORKLOADS
from berth.model.account import Account, Plan
from berth.model.core import VolumeClaim
from berth.model.pod import Pod
from berth.model.resource_limit import LimitConfigMap
from berth.model.resource_set import ResourceSet
from berth.model.workload import Autoscaler, Workload
from berth.runtime.http import timed


def admission_app(
    pods: PodAdmission,
    claims: ClaimAdmission,
    accounts: AccountAdmission,
    plans: PlanAdmission,
    resource_sets: ResourceSetAdmission,
    limits: LimitAdmission,
    workloads: WorkloadAdvice,
) -> web.Application:
    serve = partial(endpoint, Room())
    # One path for each webhook entry, so that a late namespace cache never reads as "no quota".
    handlers = {
        f"{verb}/{group}-pods": serve(Pod, ["Pod"], partial(decide, in_account=group == "account"))
        for verb, decide in (("mutate", pods.mutate), ("validate", pods.validate))
        for group in ("account", "other")
    }
    handlers["validate/ending-pods"] = serve(Pod | None, ["Pod"], pods.validate_deletion)  # type: ignore[arg-type]
    handlers["validate/account-claims"] = serve(VolumeClaim, ["PersistentVolumeClaim"], claims.validate)
    handlers["validate/resource-sets"] = serve(
        ResourceSet, ["ResourceSet"], resource_sets.validate, advisory=True
    )
    handlers["validate/accounts"] = serve(Account, ["Account"], accounts.validate, advisory=True)
    handlers["validate/plans"] = serve(Plan, ["Plan"], plans.validate, advisory=True)
    handlers["validate/limits"] = serve(LimitConfigMap, ["ConfigMap"], limits.validate, advisory=True)
    handlers["validate/workloads"] = serve(
        Workload, [*WORKLOADS, ROLLOUTS.kind], workloads.warn, advisory=True
    )
    handlers["validate/autoscalers"] = serve(
        Autoscaler, ["HorizontalPodAutoscaler"], workloads.warn_of_autoscaler, advisory=True
    )
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes(web.post(f"/{path}", timed(path, handler)) for path, handler in handlers.items())
    return app
