"""Wiring and lifecycle of the three servers."""

import asyncio
import gc
import logging
import signal
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from berth.admission.advice import WorkloadAdvice
from berth.admission.app import admission_app
from berth.admission.certificates import CertificateManager
from berth.admission.claims import ClaimAdmission
from berth.admission.objects import AccountAdmission, LimitAdmission, PlanAdmission, ResourceSetAdmission
from berth.admission.outcomes import RefusalRecorder
from berth.admission.pods import PodAdmission
from berth.billing.observer import Measurements, Observer
from berth.billing.writer import Metering, StatementWriter
from berth.cluster import kinds
from berth.cluster.accounts import TenantAddresses
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.gating import AutoscalerDetector, Autoscaling
from berth.cluster.installation import SettingsPublisher, settings_cache
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings
from berth.cluster.trimming import without_last_applied
from berth.controller.audit import Audit
from berth.controller.election import Election, Job
from berth.controller.evictor import Evictor
from berth.controller.finalizers import Finalizers
from berth.controller.status import StatusWriter
from berth.controller.surge import SurgeDeadlines
from berth.controller.waker import WorkloadWaker
from berth.extender.app import Extender
from berth.extender.binder import Binder
from berth.extender.filtering import QueueFilter, Volumes
from berth.extender.notices import Notices
from berth.extender.preemptor import Preemptor
from berth.extender.state import QueueState, Recorder
from berth.extender.waker import NodeChanges, StrayGates, Waker
from berth.install.plans import create_first_plans
from berth.ledger.accounts import AccountLedger
from berth.ledger.journals import Journals
from berth.ledger.pools import PoolLedger
from berth.ledger.replacements import Footprints, Replacements
from berth.ledger.usage import AccountUsage
from berth.model.base import Key, Metadata
from berth.model.core import Node
from berth.model.names import CONTROLLER_DEPLOYMENT
from berth.policy.queue.fit import Strategy
from berth.policy.queue.pods import pool_pod
from berth.runtime.http import (
    health_probes,
    is_loopback,
    open_listener,
    refuse_tenants,
    require_client_certificate,
    serve_metrics,
    serving,
)
from berth.runtime.tls import ServerTls
from berth.runtime.waiting import background, first
from berth.usage.collection.monitor import Monitor, Monitoring

log = logging.getLogger(__name__)


class BadSettings(Exception):
    pass


@dataclass(frozen=True)
class Listening:
    health_address: str
    address: str | None = None
    """Where the server takes calls. None for the controller, which nobody calls."""
    tls_dir: Path | None = None
    client_ca: Path | None = None
    drain_seconds: float = 0


@dataclass
class _Parts:
    caches: list[Cache[Any, Any]]
    tenants: TenantAddresses
    app: web.Application = field(default_factory=web.Application)
    tls: ServerTls | None = None
    before_ready: list[Job] = field(default_factory=list)
    once_ready: list[Job] = field(default_factory=list)
    before_stopping: list[Job] = field(default_factory=list)
    needs: dict[str, asyncio.Event] = field(default_factory=dict)
    """The events that readiness waits for, by name, beside the caches and the certificate."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    outdated: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the settings have changed, so that the server must be built again in this process."""


async def _until_set(events: Iterable[asyncio.Event]) -> None:
    for event in events:
        await event.wait()


async def _run(
    parts: _Parts, listening: Listening, tasks: asyncio.TaskGroup, *, private: bool = False
) -> None:
    stopping, outdated = parts.stopping, parts.outdated
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    # The journals notice a fault by themselves, and listing them has each account read again.
    for_relisting = [cache.relist for cache in parts.caches if not isinstance(cache, Journals)]
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGUSR1, lambda: [relist() for relist in for_relisting]
    )
    try:
        if private and listening.address and not listening.client_ca and not is_loopback(listening.address):
            raise BadSettings(
                "anyone who reaches the extender can bind pods: off loopback it needs --client-ca"
            )
        listener = None if listening.address is None else open_listener(listening.address)
        health_listener = open_listener(listening.health_address)
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot listen: {error}") from error

    needs = {cache.name: cache.synced for cache in parts.caches} | parts.needs
    if parts.tls:
        needs["certificate"] = parts.tls.loaded
    probes = health_probes(needs, stopping)
    guard = refuse_tenants(parts.tenants.includes)
    health_app = web.Application(middlewares=[guard])
    health_app.add_routes([*probes, web.get("/metrics", serve_metrics)])
    parts.app.add_routes(probes)
    parts.app.middlewares.append(require_client_certificate if listening.client_ca else guard)
    if parts.tls and listening.tls_dir:
        tasks.create_task(parts.tls.follow(listening.tls_dir))
    for job in [*(cache.run for cache in parts.caches), *parts.before_ready]:
        tasks.create_task(job())

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serving(health_app, health_listener, stopping))
        await first(_until_set(needs.values()), stopping.wait(), outdated.wait())
        if stopping.is_set() or outdated.is_set():
            return
        # What is loaded by now stays, and a full collection over it would pause every request.
        gc.freeze()
        gc.set_threshold(20_000)
        for job in parts.once_ready:
            tasks.create_task(job())
        if listener:
            await stack.enter_async_context(
                serving(parts.app, listener, stopping, parts.tls.context if parts.tls else None)
            )
        log.info("ready")
        await first(stopping.wait(), outdated.wait())
        log.info("stopping")
        # Callers keep arriving until the Service has dropped this pod.
        await asyncio.sleep(listening.drain_seconds)
        for job in parts.before_stopping:
            await job()


def _placement_and_address(node: Node) -> Node:
    return node.but(metadata=Metadata(name=node.name, labels=node.metadata.labels))


async def serve_admission(
    client: Client, listening: Listening, settings: Settings, autoscaling: Autoscaling
) -> None:
    async with background() as tasks:
        policies = PolicyCache(client, settings.shared_namespaces)
        usage = AccountUsage(client, policies)
        ledger = AccountLedger(client, policies, usage)
        resource_sets = ResourceSetAdmission(client)
        nodes = Cache(client, kinds.NODES, _placement_and_address)
        recorder, publisher = RefusalRecorder(client), SettingsPublisher(client, settings)
        detector = AutoscalerDetector(client, policies.gating, autoscaling)
        pods = PodAdmission(client, policies, ledger, resource_sets.published, recorder, settings)
        tls = ServerTls(listening.client_ca)
        parts = _Parts(
            app=admission_app(
                pods,
                ClaimAdmission(policies, ledger, recorder, settings),
                AccountAdmission(client, ledger),
                PlanAdmission(Footprints(policies, usage, ledger.replacements)),
                resource_sets,
                LimitAdmission(policies, usage, nodes, resource_sets.published, settings),
                WorkloadAdvice(client, policies, ledger, nodes, resource_sets.published, settings),
            ),
            caches=[
                *ledger.caches,
                *policies.caches,
                *usage.caches,
                resource_sets.cache,
                publisher.cache,
                detector.cache,
                nodes,
            ],
            tenants=TenantAddresses(usage.pods, policies.namespaces),
            tls=tls,
            before_ready=[ledger.run],
            once_ready=[publisher.run, detector.run, recorder.queue.run],
            needs={"journal": ledger.is_complete},
        )
        if listening.tls_dir is None:
            certificates = CertificateManager(client, tls)
            parts.caches += certificates.caches
            parts.before_ready.append(certificates.run)
        await _run(parts, listening, tasks)


async def serve_extender(client: Client, listening: Listening, strategy: Strategy) -> None:
    if listening.client_ca and not listening.tls_dir:
        raise BadSettings("--client-ca needs --tls-dir")
    async with background() as tasks:
        pools = PoolLedger(client)
        state = QueueState(client, pools)
        volumes, recorder = Volumes(client, state), Recorder(client, state)
        queue_filter = QueueFilter(state, volumes)
        binder = Binder(client, state, queue_filter)
        waker, notices = Waker(state, queue_filter, binder), Notices(client, state)
        preemptor, nodes = Preemptor(client, state, waker), NodeChanges(state, waker)
        strays = StrayGates(client, pools)
        parts = _Parts(
            app=Extender(state, queue_filter, binder, strategy).app(),
            caches=[
                *pools.caches,
                *state.caches,
                volumes.cache,
                recorder.cache,
                preemptor.budgets,
            ],
            tenants=TenantAddresses(pools.pods, state.namespaces),
            tls=ServerTls(listening.client_ca) if listening.tls_dir else None,
            before_ready=[pools.run],
            once_ready=[
                recorder.run,
                waker.run,
                nodes.run,
                preemptor.run,
                notices.run,
                notices.queue.run,
                strays.queue.run,
            ],
        )
        await _run(parts, listening, tasks, private=True)


async def serve_controller(
    client: Client, listening: Listening, settings: Settings, monitoring: Monitoring, metering: Metering
) -> None:
    """Run the controller, with `settings` until admission has published its own."""
    stopping = asyncio.Event()
    while not stopping.is_set():
        settings = await _control(client, listening, settings, monitoring, metering, stopping)
        gc.unfreeze()


async def _control(
    client: Client,
    listening: Listening,
    settings: Settings,
    monitoring: Monitoring,
    metering: Metering,
    stopping: asyncio.Event,
) -> Settings:
    """Run the controller until it is stopped or admission publishes different settings.

    Return the latest settings, with which the caller can start the controller again.
    """
    published, outdated, latest = settings_cache(client), asyncio.Event(), settings

    def on_published(_key: Key, _old: Settings | None, new: Settings | None) -> None:
        nonlocal latest
        if new and new != latest:
            log.info("settings changed", extra={"settings": str(new)})
            latest = new
            outdated.set()

    published.listen(on_published)
    async with background() as tasks:
        policies = PolicyCache(client, settings.shared_namespaces)
        usage = AccountUsage(client, policies)
        nodes = Cache(client, kinds.NODES, _placement_and_address)
        resource_sets = Cache(client, kinds.RESOURCE_SETS, without_last_applied)
        replacements = Replacements(client, policies, usage)
        pool_pods = usage.pods.also(pool_pod)
        observer, measurements = (Observer(policies, usage, metering.interval), Measurements())
        statements = StatementWriter(client, observer, measurements, metering)
        workloads = WorkloadWaker(client, policies, usage, replacements, settings)
        audit = Audit(client, policies, usage, settings)
        footprints = Footprints(policies, usage, replacements)
        jobs: list[Job] = [
            Evictor(client, footprints, audit.mode).run,
            Finalizers(client, policies, usage, settings.shared_namespaces).run,
            workloads.run,
            audit.run,
            StatusWriter(client, footprints, resource_sets, pool_pods).run,
            SurgeDeadlines(
                client, policies, usage, replacements, workloads.stamp_of, workloads.kept_room
            ).run,
            Monitor(client, policies, usage, pool_pods, nodes, resource_sets, measurements, monitoring).run,
            statements.run,
            partial(create_first_plans, client, policies.plans.items),
        ]
        parts = _Parts(
            caches=[
                *policies.caches,
                *usage.caches,
                *workloads.caches,
                audit.webhooks,
                resource_sets,
                nodes,
                replacements.records,
                published,
            ],
            once_ready=[observer.run, partial(Election(client, CONTROLLER_DEPLOYMENT).run, jobs)],
            before_stopping=[statements.flush],
            tenants=TenantAddresses(usage.pods, policies.namespaces),
            stopping=stopping,
            outdated=outdated,
        )
        await _run(parts, listening, tasks)
    return latest
