"""How a webhook configuration shows that enforcement is off."""

from berth.model.core import WebhookConfiguration
from berth.model.labels import LabelSelector, Requirement

_KEY = "berth.mcp/enforcement-is-off"
# The manifests leave `objectSelector` out, so applying them again does not undo this.
MATCHES_NOTHING = LabelSelector(
    match_expressions=(
        Requirement(key=_KEY, operator="Exists"),
        Requirement(key=_KEY, operator="DoesNotExist"),
    )
)


def lets_pods_by(configuration: WebhookConfiguration) -> bool:
    return any(webhook.object_selector == MATCHES_NOTHING for webhook in configuration.webhooks)
