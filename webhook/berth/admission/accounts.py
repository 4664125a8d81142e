"""Admitting Accounts: a change binds at once, and a new one replaces one that Berth opened."""

from berth.admission.review import Request, Response, allowed
from berth.cluster.accounts import remove_placeholder
from berth.cluster.client import Client
from berth.ledger.accounts import AccountLedger
from berth.model.account import Account


class AccountAdmission:
    def __init__(self, client: Client, ledger: AccountLedger) -> None:
        self._client = client
        self._ledger = ledger

    async def validate(self, request: Request[Account]) -> Response:
        old, new = request.old_object, request.object
        if request.dry_run:
            return allowed()
        if old and old.version and old.spec != new.spec:
            await self._ledger.announce_change(old)
        # The API server looks for an Account of the same name only after this call.
        elif not (old or new.is_placeholder) and await remove_placeholder(self._client, new.name):
            return allowed(
                [f"This replaces the Account {new.name!r} that Berth had opened on the default plan"]
            )
        return allowed()
