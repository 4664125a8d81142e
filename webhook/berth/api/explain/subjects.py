"""From a subject as kubectl spells it to its explanation."""

from berth.api.explain.accounts import explain_account
from berth.api.explain.findings import Explanation, Reader
from berth.api.explain.pods import explain_pod
from berth.api.explain.workloads import explain_workload
from berth.cluster import kinds
from berth.model.errors import BadInput

_SHORT = {
    "po": "Pod",
    "deploy": "Deployment",
    "sts": "StatefulSet",
    "rs": "ReplicaSet",
    "ds": "DaemonSet",
    "cj": "CronJob",
}
_KINDS = _SHORT | {
    kind.lower() + plural: kind for kind in ("Pod", "Account", *kinds.WORKLOADS) for plural in ("", "s")
}


async def explain(reader: Reader, subject: str, namespace: str) -> Explanation:
    given, _, name = subject.rpartition("/")
    kind = _KINDS.get(given.lower().partition(".")[0] or "pod")
    if kind is None:
        raise BadInput(
            f"cannot explain a {given!r}: use one of pod, account, {', '.join(kinds.WORKLOADS).lower()}"
        )
    if kind == "Account":
        findings = await explain_account(reader, name)
    elif kind == "Pod":
        findings = await explain_pod(reader, name, namespace)
    else:
        findings = await explain_workload(reader, kind, name, namespace)
    return Explanation(
        f"{kind}/{name}", None if kind == "Account" else namespace, (*findings, *reader.notes())
    )
