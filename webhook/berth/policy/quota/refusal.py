"""Builds the message with which admission refuses a pod or a volume claim."""

from collections.abc import Collection, Iterator, Sequence

from berth.model.formats import format_limit, listed
from berth.model.names import SIZES, STORAGE, VOLUME_CLAIMS
from berth.model.pod import Pod
from berth.policy.injection.authorship import foreign_containers
from berth.policy.injection.defaults_record import read_record
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.quota.judge import Verdict
from berth.policy.quota.surge import NoSurge

MAX_VIOLATIONS = 100


def refusal_message(verdict: Verdict, policy: PodPolicy, circumstances: Sequence[str] = ()) -> str:
    """Builds the message for a refused pod or volume claim: its violations, its account, and advice.

    `circumstances` are extra sentences that say why the account lacks room just now.
    """
    violations = verdict.violations
    sentences = [violation.message for violation in violations[:MAX_VIOLATIONS]]
    if len(violations) > MAX_VIOLATIONS:
        sentences.append(f"There are {len(violations) - MAX_VIOLATIONS} more")
    if (tenant := policy.tenant) is None:
        return ". ".join(sentences) + "."
    whose = f"Refused for account {tenant.name!r} on plan {tenant.spec.plan!r}"
    # Workflow engines wait and retry on these words, which helps only if room is all that is lacking.
    if all(violation.reason is Reason.QUOTA for violation in violations):
        whose += ": exceeded quota"
    advice = _advice(verdict.pod, violations, policy, circumstances)
    return ". ".join([*sentences, whose, *advice, f"For more, run: berth explain account/{tenant.name}"])


def _advice(
    pod: Pod | None, violations: Sequence[Violation], policy: PodPolicy, circumstances: Sequence[str]
) -> Iterator[str]:
    exhausted = [violation.resource for violation in violations if violation.reason is Reason.QUOTA]
    if not (exhausted or any(violation.reason is Reason.PER_CONTAINER for violation in violations)):
        return
    if pod is None:
        remedy = "Ask for less, delete claims that are no longer needed"
        yield f"{remedy}, or ask an administrator for a larger plan"
        return
    if defaults := _defaults_among(pod, exhausted):
        yield f"Containers without limits get the plan's defaults: {listed(defaults)}"
    if added := foreign_containers(pod):
        names = listed([repr(name[:70]) for name in added])
        yield f"Another mutating webhook added the container {names}, so that size is set there"
    remedy = f"Use a smaller ResourceLimit than {policy.limit.name!r}" if policy.limit else "Set lower limits"
    if exhausted:
        yield from circumstances
        if STORAGE in exhausted or VOLUME_CLAIMS in exhausted:
            yield "An ephemeral volume counts until its pod is deleted, even if that pod has finished"
        remedy += ", delete pods that the account no longer needs"
    yield f"{remedy}, or ask an administrator for a larger plan"


def _defaults_among(pod: Pod, sizes: Collection[str | None]) -> list[str]:
    return [
        f"{resource} {format_limit(size, chosen[resource].limit)} for {name[:70]!r}"
        for name, chosen in read_record(pod).items()
        for size, resource in SIZES.items()
        if resource in chosen and size in sizes
    ]


def circumstances(terminating: Sequence[str], no_surge: NoSurge | None, in_flight: int) -> list[str]:
    """Returns sentences for a refusal message that explain why the account lacks room just now.

    `terminating` names pods that are still charged, `no_surge` says why the pod could not be a replacement,
    and `in_flight` counts the unfinished requests for which quota is reserved.
    """
    found = []
    if terminating:
        found.append(f"Terminating pods hold their room until they are gone: {listed(terminating)}")
    if no_surge:
        found.append(no_surge.cause)
    if in_flight:
        found.append(
            f"Room is held for requests that are in flight or failed elsewhere ({in_flight}), "
            "and comes back within a minute"
        )
    return found
