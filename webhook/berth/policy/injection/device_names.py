"""Giving a device one name in a pod, so that it is counted and billed as one."""

from berth.model.devices import DeviceClasses
from berth.model.pod import Container, Pod


def with_extended_names(pod: Pod, classes: DeviceClasses) -> Pod:
    """The pod with each DeviceClass's own name replaced by the extended resource that the class names."""

    def renamed(container: Container) -> Container:
        requests, limits = dict(container.resources.requests), dict(container.resources.limits)
        for own in sorted(classes.keys() & (requests | limits)):
            count, name = max(requests.pop(own, 0), limits.pop(own, 0)), classes[own]
            requests[name] = limits[name] = count + limits.get(name, 0)
        return container.but(resources=container.resources.but(requests=requests, limits=limits))

    return pod.with_containers(renamed)
