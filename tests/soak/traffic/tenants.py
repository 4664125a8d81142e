"""What honest tenants do. An action takes a tenant and a source of randomness, and may be refused."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

from tests.harness import objects
from tests.soak.observer.history import Pod
from tests.soak.traffic import manifests, world
from tests.soak.traffic.stage import Client, Stage

ACCOUNTS = 24
MAX_WORKLOADS = 3
MAX_CLAIMS = 3


@dataclass
class Tenant:
    stage: Stage
    client: Client
    namespaces: list
    may_ask: bool
    """Whether it was opened on a plan that allows host and floating resources."""
    workloads: list = field(default_factory=list)
    bare_pods: list = field(default_factory=list)
    claims: list = field(default_factory=list)
    numbers: count = field(default_factory=count)

    def pick(self, random, *kinds):
        made = [workload for workload in self.workloads if workload["kind"] in kinds]
        return random.choice(made) if made else None

    def pick_pod(self, random, prefix=""):
        """A running pod, as a manifest. It always draws one number, so that a seed repeats."""
        pods = self.stage.recorder.ask(lambda state: state.all(Pod, self.client.account))
        pods = [pod for pod in pods if pod.is_live and pod.is_ready and pod.name.startswith(prefix)]
        draw = random.random()
        return as_manifest(pods[int(draw * len(pods))]) if pods else None


def as_manifest(pod):
    return objects.manifest("v1", "Pod", pod.name.partition("#")[0], pod.workload.partition("/")[0])


def sign_up(stage, number):
    """One account in four is on `pro`, with two namespaces."""
    name, is_pro = f"t{number:02}", number % 4 == 0
    namespaces = [name, f"{name}-test"] if is_pro else [name]
    client = world.open_account(stage, name, "pro" if is_pro else "free", namespaces)
    return Tenant(stage, client, namespaces, may_ask=is_pro)


def fill(tenants, random):
    """Give each tenant a first server, which fills its account in two cases of three."""
    for tenant in tenants:
        replicas, size = random.choice([(1, 500), (2, 250), (1, 125)])
        template = manifests.template("first", manifests.sized(2 * size if tenant.may_ask else size))
        tenant.workloads.append(manifests.workload("Deployment", tenant.namespaces[0], template, replicas))
        tenant.client.create(tenant.workloads[0])


def deploy(tenant, random):
    if len(tenant.workloads) >= MAX_WORKLOADS:
        delete(tenant, random)
    kind = random.choice(["Deployment", "Deployment", "StatefulSet", "Job"])
    name = f"{kind.lower()}-{next(tenant.numbers)}"
    spec = {}
    if kind == "Deployment":
        careful = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        spec["strategy"] = random.choice([{}, {}, careful, {"type": "Recreate"}])
    elif kind == "StatefulSet":
        spec = {
            # Otherwise it waits for one pod to be Ready before it asks for the next.
            "podManagementPolicy": "Parallel",
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": manifests.claim_spec("1Gi")}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        }
    template = manifests.random_template(name, random, tenant.may_ask)
    made = manifests.workload(kind, random.choice(tenant.namespaces), template, random.randint(1, 3), **spec)
    tenant.workloads.append(made)
    tenant.client.post(made)


def update(tenant, random):
    """Mostly a new image at the same size, which is what a full account needs surge for."""
    if made := tenant.pick(random, "Deployment", "StatefulSet"):
        template = manifests.random_template(made["metadata"]["name"], random, tenant.may_ask)
        if random.random() < 0.7:
            [container] = made["spec"]["template"]["spec"]["containers"]
            template["spec"]["containers"][0]["resources"] = container["resources"]
            template["metadata"]["labels"] = made["spec"]["template"]["metadata"]["labels"]
        made["spec"]["template"] = template
        manifests.roll_out(tenant.client, made, template)


def roll_back(tenant, random):
    if made := tenant.pick(random, "Deployment", "StatefulSet"):
        metadata = made["metadata"]
        tenant.client.kubectl("rollout", "undo", made["kind"], metadata["name"], "-n", metadata["namespace"])


def scale(tenant, random):
    if made := tenant.pick(random, "Deployment", "StatefulSet", "Job"):
        field = "parallelism" if made["kind"] == "Job" else "replicas"
        tenant.client.patch(made, {"spec": {field: random.randint(0, 4)}})


def delete(tenant, random):
    if made := tenant.pick(random, "Deployment", "StatefulSet", "Job"):
        tenant.workloads.remove(made)
        tenant.client.delete(made, propagationPolicy="Background")


def race_for_room(tenant, random):
    """Delete the last few bare pods, and create a few more at the same instant."""
    for pod in tenant.bare_pods:
        tenant.client.delete(pod)
    container = manifests.sized(random.choice([125, 250]))
    tenant.bare_pods = [
        objects.pod(random.choice(tenant.namespaces), container, name=f"bare-{next(tenant.numbers)}")
        for _ in range(4)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(tenant.client.post, tenant.bare_pods))


def resize(tenant, random):
    cpu = f"{random.choice([50, 125, 250, 500])}m"
    if pod := tenant.pick_pod(random):
        tenant.client.resize(pod, cpu=cpu)


def delete_pod(tenant, random):
    if pod := tenant.pick_pod(random):
        tenant.client.delete(pod)


def finish_work(tenant, random):
    """A Job's pod exits. The stand-in runs nothing, so the administrator reports that in its place."""
    if pod := tenant.pick_pod(random, "job-"):
        tenant.stage.admin.patch(pod, {"status": {"phase": "Succeeded"}}, "status")


def make_claim(tenant, random):
    if len(tenant.claims) >= MAX_CLAIMS:
        delete_claim(tenant, random)
    name, size = f"claim-{next(tenant.numbers)}", f"{random.randint(1, 4)}Gi"
    tenant.claims.append(manifests.claim(random.choice(tenant.namespaces), name, size))
    tenant.client.post(tenant.claims[-1])


def expand_claim(tenant, random):
    if tenant.claims:
        resources = {"requests": {"storage": f"{random.randint(3, 6)}Gi"}}
        tenant.client.patch(random.choice(tenant.claims), {"spec": {"resources": resources}})


def delete_claim(tenant, random):
    if tenant.claims:
        tenant.client.delete(tenant.claims.pop(random.randrange(len(tenant.claims))))


# Each with its weight.
ACTIONS = {
    deploy: 5,
    update: 8,
    roll_back: 2,
    scale: 4,
    delete: 2,
    race_for_room: 2,
    resize: 2,
    delete_pod: 2,
    finish_work: 2,
    make_claim: 2,
    expand_claim: 1,
    delete_claim: 1,
}
