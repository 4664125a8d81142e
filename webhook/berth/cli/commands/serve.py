"""The `berth serve` commands, which run Berth's three servers."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from berth.billing.writer import Metering
from berth.cli.base import group, with_target
from berth.cluster.client import Client, connect
from berth.cluster.credentials import Target
from berth.cluster.gating import Autoscaling
from berth.cluster.resolve import Settings
from berth.install import settings
from berth.model.errors import BadInput
from berth.policy.queue.fit import Strategy
from berth.runtime.telemetry import configure_logging
from berth.server import BadSettings, Listening, serve_admission, serve_controller, serve_extender
from berth.usage.collection.monitor import Monitoring

app = group("Run one of Berth's three servers.")


def _option(setting: settings.Setting[Any]) -> Any:
    """Make the Typer option for a server setting, which parses the flag or its environment variable.

    The option supplies the setting's default, so the parameter that it annotates must not have one.
    """

    def parse(text: str) -> Any:
        try:
            return setting.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    return Option(
        envvar=setting.variable,
        metavar=setting.metavar,
        help=f"{setting.help} Default: {setting.default}" if setting.default else setting.help,
        show_default=False,
        parser=parse,
        default_factory=lambda: setting.default,
    )


HealthListen = Annotated[str, _option(settings.HEALTH_LISTEN)]
TlsDir = Annotated[Path | None, _option(settings.TLS_DIR)]
ClientCa = Annotated[Path | None, _option(settings.CLIENT_CA)]
DrainSeconds = Annotated[float, _option(settings.DRAIN_SECONDS)]
Namespace = Annotated[str, _option(settings.NAMESPACE)]
LogLevel = Annotated[str, _option(settings.LOG_LEVEL)]
# Typer would take a tuple for a flag with several arguments.
Namespaces = Annotated[Any, _option(settings.SHARED_NAMESPACES)]


@asynccontextmanager
async def _serving(target: Target, namespace: str, log_level: str) -> AsyncIterator[Client]:
    """Connect a server to the cluster and set up logging. If the `with` block fails, log why and exit."""
    async with connect(target) as client:
        # It is told, not looked up, so that a server can start while the API server is down.
        client.system_namespace = namespace
        configure_logging(log_level)
        try:
            yield client
        except BadSettings as error:
            raise BadInput(str(error)) from None
        except Exception:
            logging.getLogger(__name__).exception("a background task died")
            raise SystemExit(1) from None


@app.command()
@with_target
async def admission(
    target: Target,
    namespace: Namespace,
    listen: Annotated[str, _option(settings.ADMISSION_LISTEN)],
    health_listen: HealthListen,
    tls_dir: TlsDir,
    client_ca: ClientCa,
    shared_namespaces: Namespaces,
    scheduler_name: Annotated[str, _option(settings.SCHEDULER_NAME)],
    autoscaler: Annotated[Autoscaling, _option(settings.AUTOSCALER)],
    drain_seconds: DrainSeconds,
    log_level: LogLevel,
) -> None:
    """Serve the mutating and validating webhooks. Without --tls-dir, Berth issues its own certificates."""
    listening = Listening(health_listen, listen, tls_dir, client_ca, drain_seconds)
    lookup = Settings.of(namespace, shared_namespaces, scheduler_name)
    async with _serving(target, namespace, log_level) as client:
        await serve_admission(client, listening, lookup, autoscaler)


@app.command()
@with_target
async def extender(
    target: Target,
    namespace: Namespace,
    listen: Annotated[str, _option(settings.EXTENDER_LISTEN)],
    health_listen: HealthListen,
    tls_dir: TlsDir,
    client_ca: ClientCa,
    strategy: Annotated[Strategy, _option(settings.STRATEGY)],
    drain_seconds: DrainSeconds,
    log_level: LogLevel,
) -> None:
    """Serve the kube-scheduler extender. Any address but loopback needs --tls-dir and --client-ca."""
    listening = Listening(health_listen, listen, tls_dir, client_ca, drain_seconds)
    async with _serving(target, namespace, log_level) as client:
        await serve_extender(client, listening, strategy)


@app.command()
@with_target
async def controller(
    target: Target,
    namespace: Namespace,
    health_listen: HealthListen,
    shared_namespaces: Namespaces,
    usage_interval: Annotated[float, _option(settings.USAGE_INTERVAL)],
    alert_threshold: Annotated[float, _option(settings.ALERT_THRESHOLD)],
    kubelet_ca: Annotated[Path | None, _option(settings.KUBELET_CA)],
    metering_interval: Annotated[float, _option(settings.METERING_INTERVAL)],
    statement_months: Annotated[int, _option(settings.STATEMENT_MONTHS)],
    log_level: LogLevel,
) -> None:
    """The work that needs one owner, such as collecting usage. Replicas elect a leader to do it."""
    monitoring = Monitoring(usage_interval, alert_threshold, kubelet_ca)
    metering = Metering(metering_interval, statement_months)
    listening, lookup = Listening(health_listen), Settings.of(namespace, shared_namespaces)
    async with _serving(target, namespace, log_level) as client:
        await serve_controller(client, listening, lookup, monitoring, metering)
