"""A Pod with what its kubelet says of it. The servers have no use for that, and do not parse it."""

from pydantic import Field

from berth.model.base import Model, at
from berth.model.pod import Condition, ContainerStatus, Pod, PodStatus, Termination


class Waiting(Model):
    reason: str = ""
    message: str = ""


class Exit(Termination):
    exit_code: int = 0


class ReportedContainer(ContainerStatus):
    restart_count: int = 0
    waiting: Waiting | None = at("state", "waiting")
    terminated: Exit | None = at("state", "terminated")
    last_terminated: Exit | None = at("lastState", "terminated")


class ReportedStatus(PodStatus):
    reason: str = ""
    message: str = ""
    container_statuses: tuple[ReportedContainer, ...] = ()
    init_container_statuses: tuple[ReportedContainer, ...] = ()


class ReportedPod(Pod):
    status: ReportedStatus = Field(default_factory=ReportedStatus)

    @property
    def containers(self) -> tuple[ReportedContainer, ...]:
        return self.status.init_container_statuses + self.status.container_statuses

    def condition(self, name: str) -> Condition | None:
        """The condition of that type, if it holds."""
        return next(
            (each for each in self.status.conditions if (each.type, each.status) == (name, "True")), None
        )
