"""A HorizontalPodAutoscaler."""

from berth.model.base import Model, Object, OwnerReference


class AutoscalerSpec(Model):
    scale_target_ref: OwnerReference = OwnerReference()
    min_replicas: int = 1
    max_replicas: int = 1


class Autoscaler(Object):
    spec: AutoscalerSpec = AutoscalerSpec()

    @property
    def target(self) -> str:
        return f"{self.spec.scale_target_ref.kind}/{self.spec.scale_target_ref.name}"
