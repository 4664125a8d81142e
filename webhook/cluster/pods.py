"""The pod cache behind a ledger: what each pod holds, with running totals."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from webhook.cluster.cache import Cache
from webhook.cluster.client import PAGE_SIZE, Client
from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import PODS
from webhook.model.base import Key, Object
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts, total
from webhook.policy.ledger import RESERVATION_SECONDS
from webhook.runtime.recent import Recent


class Holder(Protocol):
    @property
    def uid(self) -> str: ...


H = TypeVar("H", bound=Holder)


class Totals:
    """Running sums, by group."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[str, int]] = {}

    def add(self, group: str, amounts: Amounts, sign: int = 1) -> None:
        self._sums[group] = total([self[group], {name: sign * value for name, value in amounts.items()}])
        if not self._sums[group]:
            del self._sums[group]

    def __getitem__(self, group: str) -> Amounts:
        return self._sums.get(group, {})


class PodCache(Cache[Pod, H], Generic[H]):
    """Every pod is watched, with no selector: one that left a selector would look deleted while it ran."""

    def __init__(self, client: Client, keep: Callable[[Pod], H | None]) -> None:
        super().__init__(client, PODS, keep)
        # Kept until any reservation for the pod would have expired anyway.
        self.gone = Recent(2 * RESERVATION_SECONDS)
        self.listen(self._bury)

    def _bury(self, _: Key, old: H | None, new: H | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self.gone.add(old.uid)

    def readable(self, item: Pod | Object) -> Pod:
        if not isinstance(item, Pod):
            raise ApiError(422, f"cannot read the pod {item.key}, and unknown usage is not zero")
        return item

    async def list_now(self, namespaces: Iterable[str], **selectors: str) -> tuple[int, dict[Key, H]]:
        """The pods of `namespaces`, and the one position at which all were listed. "" is all namespaces."""
        cached_position, position = self.position, 0
        holders: dict[Key, H] = {}
        for namespace in namespaces:
            async for page in self._client.pages(PODS, namespace, position, PAGE_SIZE, **selectors):
                holders |= {
                    pod.key: holder for pod in page.items if (holder := self._keep(self.readable(pod)))
                }
                position = position or page.metadata.resource_version
        if 0 < position < cached_position:
            self.relist()  # Time ran backwards: etcd was restored.
        return position, holders
