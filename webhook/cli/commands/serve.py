"""`berth serve`."""

import logging
import ssl
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from webhook.cli.base import BadInput, checked, group, with_client
from webhook.cluster.client import Client
from webhook.cluster.resolve import Settings
from webhook.controller.usage.monitor import Monitoring
from webhook.model.duration import parse_duration
from webhook.model.labels import check_object_name
from webhook.model.names import SCHEDULER, SHARED_NAMESPACES
from webhook.model.usage import DEFAULT_THRESHOLD
from webhook.policy.scheduling.fit import Strategy
from webhook.runtime.logs import configure_logging
from webhook.server import BadSettings, Listening, serve_admission, serve_extender

app = group("Run one of Berth's two servers.")

# Recovery is five points lower, and must stay above zero.
MIN_THRESHOLD = 10


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Listen = Annotated[
    str, Option(envvar="BERTH_LISTEN", help="HOST:PORT, :PORT, or fd:NUMBER for an inherited socket.")
]
HealthListen = Annotated[
    str, Option(envvar="BERTH_HEALTH_LISTEN", help="Where probes and /metrics are served.")
]
TlsDir = Annotated[
    Path | None,
    Option(
        envvar="BERTH_TLS_DIR",
        exists=True,
        file_okay=False,
        help="Serve tls.crt and tls.key from this folder.",
    ),
]
ClientCa = Annotated[
    Path | None,
    Option(
        envvar="BERTH_CLIENT_CA",
        exists=True,
        dir_okay=False,
        help="Require a client certificate from this CA.",
    ),
]
Drain = Annotated[
    float, Option(envvar="BERTH_DRAIN_SECONDS", min=0, help="How long to keep serving after SIGTERM.")
]
Level = Annotated[
    LogLevel, Option(envvar="BERTH_LOG_LEVEL", case_sensitive=False, help="The least that is logged.")
]
SharedNamespaces = Annotated[
    str, Option(envvar="BERTH_SHARED_NAMESPACES", help="Where ResourceLimits are looked up first, in order.")
]
SchedulerName = Annotated[
    str,
    Option(envvar="BERTH_SCHEDULER_NAME", help="The scheduler for pods that ask for a berth.mcp resource."),
]
DEFAULT_SHARED = ",".join(SHARED_NAMESPACES)


def _percentage(text: str) -> float:
    if not MIN_THRESHOLD <= float(text) <= 100:
        raise ValueError(f"{text} is not from {MIN_THRESHOLD} to 100")
    return float(text)


# What `berth install --set` offers, each with its check. The others need a kustomization to make sense.
SETTINGS: dict[str, Callable[[str], object]] = {
    "BERTH_SHARED_NAMESPACES": lambda text: read_settings(text, SCHEDULER),
    "BERTH_STRATEGY": Strategy,
    "BERTH_USAGE_INTERVAL": parse_duration,
    "BERTH_ALERT_THRESHOLD": _percentage,
    "BERTH_LOG_LEVEL": LogLevel,
}


def read_settings(shared_namespaces: str, scheduler_name: str) -> Settings:
    names = [each.strip() for each in shared_namespaces.split(",") if each.strip()]
    return Settings(
        tuple(checked(check_object_name, each) for each in names), checked(check_object_name, scheduler_name)
    )


def _authority(file: Path | None) -> Path | None:
    try:
        if file:
            ssl.create_default_context(cafile=file)
    except ssl.SSLError:
        raise BadInput(f"{file} holds no certificate in PEM form") from None
    return file


async def _serve(server: Awaitable[None], level: LogLevel) -> None:
    configure_logging(level)
    try:
        await server
    except BadSettings as error:
        raise BadInput(str(error)) from None
    except Exception:
        logging.getLogger(__name__).exception("a background task died")
        raise SystemExit(1) from None


@app.command()
@with_client
async def admission(
    client: Client,
    listen: Listen = ":8443",
    health_listen: HealthListen = ":8080",
    tls_dir: TlsDir = None,
    client_ca: ClientCa = None,
    shared_namespaces: SharedNamespaces = DEFAULT_SHARED,
    scheduler_name: SchedulerName = SCHEDULER,
    usage_interval: Annotated[
        str, Option(envvar="BERTH_USAGE_INTERVAL", help="How often usage is collected.")
    ] = "60s",
    alert_threshold: Annotated[
        float,
        Option(
            envvar="BERTH_ALERT_THRESHOLD",
            min=MIN_THRESHOLD,
            max=100,
            help="In percent of a limit or a plan.",
        ),
    ] = DEFAULT_THRESHOLD,
    kubelet_ca: Annotated[
        Path | None,
        Option(
            envvar="BERTH_KUBELET_CA", exists=True, dir_okay=False, help="Unless given, the cluster's own CA."
        ),
    ] = None,
    drain_seconds: Drain = 5,
    log_level: Level = LogLevel.INFO,
) -> None:
    """The mutating and validating webhooks. Without --tls-dir, Berth keeps its own certificates."""
    listening = Listening(listen, health_listen, tls_dir, _authority(client_ca), drain_seconds)
    settings = read_settings(shared_namespaces, scheduler_name)
    monitoring = Monitoring(checked(parse_duration, usage_interval), alert_threshold, _authority(kubelet_ca))
    await _serve(serve_admission(client, listening, settings, monitoring), log_level)


@app.command()
@with_client
async def extender(
    client: Client,
    listen: Listen = "127.0.0.1:8888",
    health_listen: HealthListen = ":8080",
    tls_dir: TlsDir = None,
    client_ca: ClientCa = None,
    strategy: Annotated[
        Strategy, Option(envvar="BERTH_STRATEGY", help="Prefer the emptiest host, or the fullest.")
    ] = Strategy.SPREAD,
    drain_seconds: Drain = 5,
    log_level: Level = LogLevel.INFO,
) -> None:
    """The kube-scheduler extender. Off loopback it needs --tls-dir and --client-ca."""
    listening = Listening(listen, health_listen, tls_dir, _authority(client_ca), drain_seconds)
    await _serve(serve_extender(client, listening, strategy), log_level)
