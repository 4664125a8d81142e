"""The names in Berth's contract with its users."""

API_VERSION = "berth.mcp/v1"
SYSTEM_NAMESPACE = "berth-system"
SHARED_NAMESPACES = (SYSTEM_NAMESPACE, "mcp-orchestrator", "mcp-servers")
SCHEDULER = "berth"
DEFAULT_SCHEDULER = "default-scheduler"
DEFAULT_PLAN = "free"
WEBHOOK_CONFIGURATION = "berth"
ADMISSION_SERVICE = "berth-admission"
SCHEDULER_DEPLOYMENT = "berth-scheduler"
CONTROLLER_DEPLOYMENT = "berth-controller"
DEPLOYMENTS = (ADMISSION_SERVICE, SCHEDULER_DEPLOYMENT, CONTROLLER_DEPLOYMENT)
ENFORCEMENT_CONFIG_MAP = "berth-enforcement"
SETTINGS_CONFIG_MAP = "berth-settings"
TLS_SECRET = "berth-admission-tls"

RESOURCE_PREFIX = "berth.mcp/"
ANY_RESOURCE = "berth.mcp/*"

ACCOUNT_LABEL = "berth.mcp/account"
ACCOUNT_FINALIZER = "berth.mcp/account-in-use"
PLAN_FINALIZER = "berth.mcp/plan-in-use"
LIMIT_FINALIZER = "berth.mcp/limit-in-use"
LAST_DAY_LABEL = "berth.mcp/last-day"
MONTH_LABEL = "berth.mcp/month"
EVENT_LABEL = "berth.mcp/event"
QUEUE_TOPIC = "queue"
QUEUED = "Queued"
PREEMPTED = "Preempted"
SURGE_EXPIRED_REASON = "SurgeExpired"
SUSPENDED_CONDITION, OVER_PLAN_CONDITION = "Suspended", "OverPlan"
REFUSAL_TOPIC = "refusal"
REFUSED, WOULD_REFUSE = "PodRefused", "PodWouldBeRefused"
RESOURCE_LIMIT_KEY = "berth.mcp/resource-limit"
CONTAINER_ANNOTATION = "berth.mcp/container"
KUBECTL_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
APPLIED_ANNOTATION = "berth.mcp/applied"
DEFAULTS_ANNOTATION = "berth.mcp/defaults"
GRANT_ANNOTATION = "berth.mcp/grant"
ALERTS_ANNOTATION = "berth.mcp/alerts"
OPENED_ANNOTATION = "berth.mcp/opened"
SANDBOX_ANNOTATION = "berth.mcp/sandbox"
TOUCHED_ANNOTATION = "berth.mcp/touched"
TRIM_ANNOTATION = "berth.mcp/trim"
WORKLOAD_ANNOTATION = "berth.mcp/workload"
RESTORED_LABEL = "velero.io/restore-name"

PLAIN_TYPE_LABEL = "mcp-orchestrator.egoavara.net/type"
ORCHESTRATOR_TYPE_LABEL = "mcp-orchestrator.egoavara.net/type-of"
MANAGED_LABEL = "mcp-orchestrator.egoavara.net/managed"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
ORCHESTRATOR = "mcp-orchestrator"
DESCRIPTION_ANNOTATION = "mcp-orchestrator.egoavara.net/description"

CPU = "cpu"
MEMORY = "memory"
DISK = "disk"
STORAGE = "storage"
PODS = "pods"
RESOURCE_CLAIMS = "resourceclaims"
VOLUME_CLAIMS = "persistentvolumeclaims"
EPHEMERAL_STORAGE = "ephemeral-storage"
POD_LEVEL_RESOURCES = (CPU, MEMORY)
# What a Plan calls each size, and what a container calls it.
SIZES = {CPU: CPU, MEMORY: MEMORY, DISK: EPHEMERAL_STORAGE}


def is_exempt(namespace: str, system_namespace: str) -> bool:
    """Whether the namespace's pods are never sent to Berth."""
    return namespace in ("kube-system", system_namespace)
