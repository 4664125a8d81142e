"""The servers' settings. Each is a flag of `berth serve` and an environment variable."""

import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, TypeVar

from berth.cluster.gating import Autoscaling
from berth.cluster.installation import CATEGORY_PREFIX
from berth.model.formats import parse_duration
from berth.model.labels import check_object_name
from berth.model.names import SCHEDULER, SYSTEM_NAMESPACE
from berth.model.usage import DEFAULT_THRESHOLD
from berth.policy.queue.fit import Strategy

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

# Recovery is five points lower, and must stay above zero.
MIN_THRESHOLD = 10
LOG_LEVELS = ("debug", "info", "warning", "error")


@dataclass(frozen=True)
class Setting(Generic[T]):
    """One setting of a server: its flag, its help, and how its text is parsed."""

    name: str
    metavar: str
    help: str
    parse: Callable[[str], T]
    """The function that converts the setting's text to its value. It raises ValueError for bad text."""
    default: str | None = None

    @property
    def variable(self) -> str:
        return f"BERTH_{self.name.upper().replace('-', '_')}"

    def read(self, variables: Mapping[str, str]) -> T:
        return self.parse(variables.get(self.variable, self.default or ""))


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse


def _choice(name: str, choices: type[E], help: str, default: E) -> Setting[E]:
    parse = _one_of(*choices)
    return Setting(name, "|".join(choices), help, lambda text: choices(parse(text)), default.value)


def _number_from(lowest: float, highest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if lowest <= float(text) <= highest:
                return float(text)
        raise ValueError(f"{text!r} is not a number from {lowest} to {highest}")

    return parse


def _metering_interval(text: str) -> float:
    if not 1 <= (seconds := parse_duration(text)) <= 600:
        raise ValueError(f"{text!r} is not a duration from 1s to 10m")
    return seconds


def _months(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 1200):
        raise ValueError(f"{text!r} is not a whole number from 1 to 1200")
    return int(text)


def _names(text: str) -> tuple[str, ...]:
    return tuple(check_object_name(name.strip()) for name in text.split(",") if name.strip())


def _namespace(text: str) -> str:
    longest = 63 - len(CATEGORY_PREFIX)
    if len(text) > longest or not re.fullmatch("[a-z0-9]([-a-z0-9]*[a-z0-9])?", text):
        raise ValueError(
            f"{text!r} cannot be Berth's namespace: use up to {longest} lower-case letters, digits and '-'"
        )
    return text


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise ValueError(f"{text} is not a folder")
    return Path(text)


def _authority(text: str) -> Path:
    try:
        ssl.create_default_context(cafile=text)
    except ssl.SSLError:
        raise ValueError(f"{text} holds no certificate in PEM form") from None
    except OSError as error:
        raise ValueError(f"cannot read {text}: {error.strerror}") from None
    return Path(text)


ADMISSION_LISTEN = Setting(
    "listen", "ADDRESS", "HOST:PORT, :PORT, or fd:NUMBER for an inherited socket.", str, ":8443"
)
EXTENDER_LISTEN = replace(ADMISSION_LISTEN, default="127.0.0.1:8888")
HEALTH_LISTEN = Setting("health-listen", "ADDRESS", "Where probes and /metrics are served.", str, ":8080")
TLS_DIR = Setting("tls-dir", "FOLDER", "Serve tls.crt and tls.key from this folder.", _folder)
CLIENT_CA = Setting("client-ca", "FILE", "Require a client certificate from this CA.", _authority)
DRAIN_SECONDS = Setting(
    "drain-seconds", "SECONDS", "How long to keep serving after SIGTERM.", _number_from(0, 3600), "5"
)
LOG_LEVEL = Setting(
    "log-level", "|".join(LOG_LEVELS), "The least that is logged.", _one_of(*LOG_LEVELS), "info"
)
NAMESPACE = Setting(
    "namespace", "NAME", "The namespace that Berth is installed in.", _namespace, SYSTEM_NAMESPACE
)
SHARED_NAMESPACES = Setting(
    "shared-namespaces",
    "NAMES",
    "Where ResourceLimits are looked up first, in order. Default: Berth's own, mcp-orchestrator, mcp-servers",
    _names,
)
SCHEDULER_NAME = Setting(
    "scheduler-name",
    "NAME",
    "The scheduler for pods that ask for a berth.mcp resource.",
    check_object_name,
    SCHEDULER,
)
USAGE_INTERVAL = Setting("usage-interval", "DURATION", "How often usage is collected.", parse_duration, "60s")
ALERT_THRESHOLD = Setting(
    "alert-threshold",
    "PERCENT",
    "The share of a limit or a plan above which an alert fires.",
    _number_from(MIN_THRESHOLD, 100),
    f"{DEFAULT_THRESHOLD:g}",
)
METERING_INTERVAL = Setting(
    "metering-interval",
    "DURATION",
    "The least time between two writes of a Statement.",
    _metering_interval,
    "15s",
)
STATEMENT_MONTHS = Setting(
    "statement-months", "MONTHS", "How long a Statement is kept after its month.", _months, "13"
)
KUBELET_CA = Setting("kubelet-ca", "FILE", "The kubelets' CA, if it is not the cluster's own.", _authority)
STRATEGY = _choice("strategy", Strategy, "Prefer the emptiest host, or the fullest.", Strategy.SPREAD)
AUTOSCALER = _choice(
    "autoscaler",
    Autoscaling,
    "Whether nodes are added for pods that wait. auto looks for Karpenter and Cluster Autoscaler.",
    Autoscaling.AUTO,
)

# What `berth install --set` offers, by variable. The others need a kustomization to make sense.
INSTALLABLE: Mapping[str, Setting[Any]] = {
    setting.variable: setting
    for setting in (
        ALERT_THRESHOLD,
        AUTOSCALER,
        LOG_LEVEL,
        METERING_INTERVAL,
        SHARED_NAMESPACES,
        STATEMENT_MONTHS,
        STRATEGY,
        USAGE_INTERVAL,
    )
}
