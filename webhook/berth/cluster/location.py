"""Finding the namespace that Berth is installed in.

The CRD of Plans carries it as a category. Categories show in the API server's discovery, which every user may
read, so a tenant finds the namespace with no right of its own.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from berth.cluster.client import Client, connect
from berth.cluster.credentials import Target
from berth.cluster.errors import ApiError
from berth.model.names import API_VERSION, SYSTEM_NAMESPACE

CATEGORY_PREFIX = "berth-in-"


async def find_system_namespace(client: Client) -> str:
    """Find Berth's namespace. Where Berth is not installed, it is the default one."""
    try:
        resources = json.loads(await client.request("GET", f"/apis/{API_VERSION}"))["resources"]
    except ApiError as error:
        if not error.is_missing:
            raise
        resources = []
    for resource in resources:
        for category in resource.get("categories", ()):
            if category.startswith(CATEGORY_PREFIX):
                return str(category.removeprefix(CATEGORY_PREFIX))
    return SYSTEM_NAMESPACE


@asynccontextmanager
async def connect_to_berth(target: Target) -> AsyncIterator[Client]:
    async with connect(target) as client:
        client.system_namespace = await find_system_namespace(client)
        yield client
