"""The commands that are timed, each with its Python call. Run in order, they leave the cluster as it was."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from berth import Berth

ONE, POD, WAITER, NEW = "account-0", "server", "waiter", "new"


class Command(NamedTuple):
    words: str
    call: Callable[[Berth], Awaitable[object]] | None = None
    codes: tuple[int, ...] = (0,)


def commands(manifests: str) -> list[Command]:
    """`manifests` is what `check` is given."""
    return [
        Command(f"account create {NEW} -n {NEW}", lambda berth: berth.accounts.create(NEW, namespaces=[NEW])),
        Command(f"account update {NEW} --plan pro", lambda berth: berth.accounts.update(NEW, plan="pro")),
        Command(f"account grant {NEW} --group a", lambda berth: berth.accounts.grant(NEW, groups=["a"])),
        Command(f"account revoke {NEW} --group a", lambda berth: berth.accounts.revoke(NEW, groups=["a"])),
        Command(f"account delete {NEW} --force", lambda berth: berth.accounts.delete(NEW, force=True)),
        Command(f"account apply {ONE} --plan pro", lambda berth: berth.accounts.apply(ONE, plan="pro")),
        Command(f"account get {ONE}", lambda berth: berth.accounts.get(ONE)),
        Command("account list", lambda berth: berth.accounts.list()),
        Command(
            f"limit create {NEW} --cpu 1 --memory 1Gi",
            lambda berth: berth.limits.create(NEW, {"cpu": "1", "memory": "1Gi"}),
        ),
        Command(f"limit update {NEW} --cpu 2", lambda berth: berth.limits.update(NEW, {"cpu": "2"})),
        Command(f"limit get {NEW}", lambda berth: berth.limits.get(NEW)),
        Command(f"limit delete {NEW}", lambda berth: berth.limits.delete(NEW)),
        Command("limit list", lambda berth: berth.limits.list()),
        Command(
            "limit update small --cpu 1 --dry-run",
            lambda berth: berth.limits.update("small", {"cpu": "1"}, dry_run=True),
        ),
        Command("limit sync small --dry-run", lambda berth: berth.limits.sync("small", dry_run=True)),
        Command(
            f"resource set --floating {NEW} token=5",
            lambda berth: berth.resources.publish({"token": 5}, floating=NEW),
        ),
        Command(f"resource delete --floating {NEW}", lambda berth: berth.resources.delete(floating=NEW)),
        Command("resource snapshot", lambda berth: berth.resources.snapshot()),
        Command("resource queue", lambda berth: berth.resources.queue()),
        Command(f"check --account {ONE} --cpu 1", lambda berth: berth.check_size(ONE, cpu="1")),
        Command("check -f -", lambda berth: berth.check(manifests)),
        Command(f"explain account/{ONE}", lambda berth: berth.explain(f"account/{ONE}")),
        Command(f"explain {WAITER} -n {ONE}", lambda berth: berth.explain(WAITER, namespace=ONE)),
        Command("refusals -A", lambda berth: berth.refusals(all_namespaces=True)),
        Command(f"usage show --account {ONE}", lambda berth: berth.usage.of_account(ONE)),
        Command(f"usage history {ONE}/{POD}", lambda berth: berth.usage.of_pod(POD, namespace=ONE)),
        Command("report", lambda berth: berth.report()),
        Command("recommend", lambda berth: berth.recommend()),
        Command("enforcement observe"),
        Command("enforcement on"),
        Command("status", codes=(0, 1)),  # It may find that the controller is down.
        Command("install --image example/berth:1 --dry-run"),
    ]
