"""Rolling updates that need room for one more pod than the workload has."""

from berth.model.workload import Share, Workload

SURGE_FREE_UPDATE = "Set its rollingUpdate to maxSurge: 0 and maxUnavailable: 1"


def must_surge(workload: Workload, replicas: int) -> bool:
    """Whether an update may stop no old pod until a new one is ready."""
    if workload.spec.strategy.moves_traffic_first:
        return replicas > 0
    is_daemon = workload.kind == "DaemonSet"
    strategy = workload.spec.update_strategy if is_daemon else workload.spec.strategy
    if workload.kind not in ("Deployment", "DaemonSet") or strategy.type != "RollingUpdate" or not replicas:
        return False

    def count(share: Share | None, default: Share, *, round_up: bool) -> int:
        share = default if share is None else share
        return share if isinstance(share, int) else (int(share[:-1]) * replicas + 99 * round_up) // 100

    surge = count(strategy.rolling_update.max_surge, 0 if is_daemon else "25%", round_up=True)
    unavailable = count(
        strategy.rolling_update.max_unavailable, 1 if is_daemon else "25%", round_up=is_daemon
    )
    return surge > 0 and unavailable == 0


def describe_stall(workload: Workload, lack: str, remedy: str) -> str:
    if workload.spec.strategy.moves_traffic_first:
        return (
            f"An update of {workload.title} would stall: it moves traffic to its new pods before it stops "
            f"the old ones, so it gets no surge, and {lack}. Make room for both, or use a plain canary."
        )
    return (
        f"A rolling update of {workload.title} would stall: it starts a new pod before it stops an old one, "
        f"and {lack}. {SURGE_FREE_UPDATE}, or {remedy}."
    )
