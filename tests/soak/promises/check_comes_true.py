"""On a quiet cluster, `berth check` says what then happens."""

from tests.soak.observer.history import Pod, Prediction, replay
from tests.soak.promises.breach import Breach


def check(history):
    """A prediction is void once another pod of its account has come or gone."""
    void, breaches = set(), []
    for entry, previous, state in replay(history):
        fact = entry.fact
        if isinstance(fact, Pod) and (previous is None or entry.is_gone):
            void |= {
                other.name for other in state.all(Prediction, fact.account) if other.name != fact.workload
            }
        elif isinstance(fact, Prediction) and entry.is_gone and fact.name not in void:
            pods = state.pods_of(fact.name)
            if len(pods) != fact.admitted:
                message = f"check admitted {fact.admitted} pods of {fact.name}, and the cluster {len(pods)}"
                breaches.append(Breach(entry.at, fact.account, message))
            elif pods and any(pod.node for pod in pods) != fact.has_nodes:
                said, happened = ("a node", "none") if fact.has_nodes else ("no node", "one")
                message = f"check found {said} for {fact.name}, and the scheduler {happened}"
                breaches.append(Breach(entry.at, fact.account, message))
    return breaches
