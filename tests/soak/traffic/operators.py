"""What operators do. An action takes the stage, the tenants and a source of randomness."""

from tests.harness import objects
from tests.harness.waiting import eventually
from tests.soak.observer.history import Account
from tests.soak.traffic import world
from tests.soak.traffic.stage import PATIENCE


def drain(stage, _, random):
    node = random.choice(world.NODES)
    stage.admin.kubectl("drain", node, "--force", "--timeout=15s")
    eventually(lambda: stage.admin.kubectl("uncordon", node).code == 0, PATIENCE, pause=1)


def move_to_plan(stage, tenants, random):
    account = random.choice(tenants).client.account
    stage.admin.berth("account", "update", account, "--plan", random.choice(["free", "pro"]))


def override_cap(stage, tenants, random):
    account, cpu = random.choice(tenants).client.account, random.choice(["250m", "500m", "1"])
    stage.admin.patch(objects.account(account), {"spec": {"overrides": {"total": {"cpu": cpu}}}})


def suspend(stage, tenants, random):
    stage.admin.berth("account", "suspend", random.choice(tenants).client.account)


def resume(stage, *_):
    for account in stage.recorder.ask(lambda state: state.all(Account)):
        if account.is_suspended:
            stage.admin.berth("account", "resume", account.name)


def downgrade_and_trim(stage, tenants, random):
    account = random.choice(tenants).client.account
    stage.admin.patch(objects.account(account), {"spec": {"overrides": {"total": {"cpu": "250m"}}}})
    stage.admin.berth("account", "trim", account)


def edit_plan(stage, _, random):
    stage.admin.patch(objects.plan("pro"), {"spec": {"total": {"cpu": random.choice(["1", "1500m"])}}})


def change_price(stage, _, random):
    prices = {"perHour": {"cpu": random.choice(["180", "360", "720"])}}
    stage.admin.patch(objects.plan(random.choice(["free", "pro"])), {"spec": {"prices": prices}})


def change_limit(stage, _, random):
    stage.admin.berth("limit", "update", "small", "--cpu", random.choice(["50m", "100m", "200m"]))


def publish_seats(stage, _, random):
    figures = f"seat={random.randint(3, 6)},outside={random.randint(0, 1)}"
    stage.admin.berth("resource", "set", "--floating", "licences", figures)


def publish_slots(stage, _, random):
    stage.admin.berth("resource", "set", "--host", random.choice(world.HOSTS), f"slot={random.randint(1, 3)}")


def switch_preemption(stage, _, random):
    licences = objects.manifest("berth.mcp/v1", "ResourceSet", "licences")
    stage.admin.patch(
        licences, {"spec": {"preemption": random.choice(["Never", "LowerPriority", "FairShare"])}}
    )


ACTIONS = (
    drain,
    move_to_plan,
    override_cap,
    edit_plan,
    change_price,
    change_limit,
    publish_seats,
    publish_slots,
    switch_preemption,
    suspend,
    resume,
    downgrade_and_trim,
)
