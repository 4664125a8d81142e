"""The frame of every refusal: the violations first, then whose they are, advice, and where to learn more."""

from collections.abc import Sequence

from webhook.policy.pod_policy import PodPolicy, Reason, Violation

MAX_VIOLATIONS = 100


def worded(violations: Sequence[Violation], policy: PodPolicy, advice: Sequence[str] = ()) -> str:
    sentences = [violation.message for violation in violations[:MAX_VIOLATIONS]]
    if len(violations) > MAX_VIOLATIONS:
        sentences.append(f"There are {len(violations) - MAX_VIOLATIONS} more")
    if (tenant := policy.tenant) is None:
        return ". ".join(sentences) + "."
    # Workflow engines wait and retry on these words, which helps only if room is all that is lacking.
    lacks_only_room = all(each.reason is Reason.QUOTA for each in violations)
    sentences.append(
        f"Refused for account {tenant.name!r} on plan {tenant.spec.plan!r}"
        + ": exceeded quota" * lacks_only_room
    )
    return ". ".join([*sentences, *advice, f"For more, run: berth explain account/{tenant.name}"])


def claim_refusal_message(violations: Sequence[Violation], policy: PodPolicy) -> str:
    remedy = (
        "Ask for less, delete claims that are no longer needed, or ask an administrator for a larger plan"
    )
    return worded(violations, policy, [remedy] * any(each.reason is Reason.QUOTA for each in violations))
