"""The extender's HTTP handlers for the scheduler's filter, prioritize, preempt and bind calls."""

import logging
import time
from dataclasses import dataclass, field

from aiohttp import web

from berth.extender.binder import Binder, NotBound
from berth.extender.filtering import QueueFilter
from berth.extender.protocol import BindArguments, NodesArguments, PreemptArguments
from berth.extender.state import QueueState
from berth.policy.charge import demand
from berth.policy.queue.fit import Strategy, score_nodes
from berth.runtime.http import json_response, parse_body, read_body, timed
from berth.runtime.recent import Recent
from berth.runtime.telemetry import BINDS

log = logging.getLogger(__name__)

# 5,000 whole Nodes of 25 KiB, from a scheduler without `nodeCacheCapable`.
MAX_BODY_BYTES = 128 << 20
# Another scheduler may give the room to a victim's replacement, and the pod would then evict without end.
# It has more than one try, since a higher priority may take the room, or the victim's deletion may fail.
MAX_PREEMPTIONS = 3
PREEMPTION_SECONDS = 3600


@dataclass
class Extender:
    state: QueueState
    queue_filter: QueueFilter
    binder: Binder
    strategy: Strategy
    _preemptions: Recent = field(default_factory=lambda: Recent(PREEMPTION_SECONDS))
    """The recently allowed preemptions, each as the preempting pod's UID and the number of its try."""

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        verbs = {
            "filter": self._filter,
            "prioritize": self._prioritize,
            "preempt": self._preempt,
            "bind": self._bind,
        }
        app.add_routes(web.post(f"/{verb}", timed(verb, handler)) for verb, handler in verbs.items())
        return app

    async def _filter(self, request: web.Request) -> web.Response:
        arguments = parse_body(await read_body(request), NodesArguments, "a filter request")
        passed, failed = await self.queue_filter.admit(arguments.pod, arguments.names)
        if arguments.node_names is None:
            whole = [node.content for node in arguments.whole_nodes if node.name not in failed]
            nodes: dict[str, object] = {"Nodes": {"items": whole}}
        else:
            nodes = {"NodeNames": passed}
        # Unresolvable, because evicting a pod for its CPU would not free what is lacking.
        return json_response(nodes | {"FailedAndUnresolvableNodes": failed})

    async def _prioritize(self, request: web.Request) -> web.Response:
        arguments = parse_body(await read_body(request), NodesArguments, "a prioritize request")
        snapshot = self.state.snapshot_for(arguments.pod.key, time.time())
        scores = score_nodes(snapshot, demand(arguments.pod), arguments.names, self.strategy)
        return json_response([{"Host": node, "Score": score} for node, score in scores.items() if score])

    async def _preempt(self, request: web.Request) -> web.Response:
        """Answers the scheduler's preempt call with only the nodes where the queue would let the pod run.

        No node is kept for a pod that has preempted MAX_PREEMPTIONS times within PREEMPTION_SECONDS.
        """
        arguments = parse_body(await read_body(request), PreemptArguments, "a preempt request")
        tries = ((arguments.pod.metadata.uid, number) for number in range(MAX_PREEMPTIONS))
        unused = next((attempt for attempt in tries if attempt not in self._preemptions), None)
        candidates = arguments.candidates() if unused else {}
        passed, _ = await self.queue_filter.admit(arguments.pod, list(candidates), by_eviction=True)
        if passed:
            self._preemptions.add(unused)
        return json_response({"NodeNameToMetaVictims": {node: candidates[node] for node in passed}})

    async def _bind(self, request: web.Request) -> web.Response:
        arguments = parse_body(await read_body(request), BindArguments, "a bind request")
        try:
            await self.binder.bind(arguments)
        except NotBound as error:
            BINDS.labels("refused").inc()
            log.info(
                "not bound", extra={"pod": str(arguments.pod), "node": arguments.node, "cause": str(error)}
            )
            return json_response({"Error": str(error)})
        BINDS.labels("bound").inc()
        return json_response({"Error": ""})
