"""Checks made when a limit or a workload is written, so that its author hears before any pod is refused."""

from webhook.admission.review import Request, Response
from webhook.admission.terms import Settings, pod_terms
from webhook.cluster.accounts import AccountBook
from webhook.cluster.cache import Cache
from webhook.cluster.directory import Directory
from webhook.cluster.source import Source
from webhook.model.core import Node
from webhook.model.resource_limit import LimitConfigMap
from webhook.model.workload import Workload
from webhook.policy.forecast import forecast


async def validate_limit(request: Request[LimitConfigMap]) -> Response:
    if errors := request.object.errors():
        return Response(422, f"{request.object.name} is not a valid ResourceLimit: {'; '.join(errors)}")
    return Response()


class WorkloadAdvice:
    def __init__(
        self, directory: Directory, book: AccountBook, nodes: Cache[Node, Node], settings: Settings
    ) -> None:
        self._directory = directory
        self._book = book
        self._nodes = nodes
        self._settings = settings

    async def warn(self, request: Request[Workload]) -> Response:
        """Never blocks: its pods may fit by the time that they are made."""
        late = self._directory.account_of(request.namespace) is None
        if late or await self._warnings(self._directory, request):
            return Response(warnings=await self._warnings(self._directory.live, request))
        return Response()

    async def _warnings(self, source: Source, request: Request[Workload]) -> list[str]:
        workload, namespace = request.object.but(kind=request.kind.kind), request.namespace
        terms = await pod_terms(source, workload.pod, namespace, self._settings)
        used = self._book.used(terms.tenant.name, namespace) if terms.tenant else {}
        own = self._book.used_by(namespace, workload.title)
        return forecast(workload, terms, used, own, list(self._nodes.items.values())).warnings()
