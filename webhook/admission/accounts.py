"""Admitting changes to Accounts, so that each binds at once."""

from webhook.admission.review import Request, Response, allowed
from webhook.ledger.accounts import AccountLedger
from webhook.model.account import Account


class AccountAdmission:
    def __init__(self, ledger: AccountLedger) -> None:
        self._ledger = ledger

    async def validate(self, request: Request[Account]) -> Response:
        old = request.old_object
        if old and old.version and old.spec != request.object.spec and not request.dry_run:
            await self._ledger.announce_change(old)
        return allowed()
