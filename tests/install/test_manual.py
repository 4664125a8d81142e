"""The manual's first steps, run as written, and the JSON that commands then print."""

import json
import re
import shlex

import pytest
import yaml

from tests.harness import objects
from tests.harness.cluster import ROOT
from tests.harness.sandbox import started
from tools.commands import commands
from tools.sources import dump

pytestmark = pytest.mark.faults

JSON_PAGE = ROOT / "docs" / "json.md"
INTRODUCTION = """\
<!-- Made by `make generate-json` from what the commands print. Do not edit. -->

# JSON output

These are the fields that each [command](commands.md) prints with `-o json` or `-o yaml`, \
with a type in place of each value. A list shows the shape of its items.

They come from real runs on the cluster of [the first ten minutes](first-steps.md). \
So `null` or `[]` marks a field that was empty there, and a map that is keyed by resource has that cluster's \
names. A figure that Berth does not know is always `null`, never zero.
"""
# In an order in which each finds what it needs.
EXAMPLES = """
account create other --plan pro --namespace other
account update acme --override total.cpu=2 --dry-run
account apply other --plan pro --remove-namespace other
account grant acme --group staff
account revoke acme --group staff
account get acme
account list
account trim acme --dry-run
account suspend acme --dry-run
account resume acme
account delete other
bill --account acme
check --account acme --cpu 4
check -f {folder}/deployment.json
explain search -n acme-prod
explain account/acme
limit create spare --cpu 1 --memory 1Gi
limit update small --cpu 300m --dry-run
limit update small --memory 200Mi
limit sync small --dry-run
limit get small
limit list
limit delete spare
recommend
refusals -A
resource set --host node001 gpu=2
resource snapshot --holders --waiters
resource queue
resource delete --host node001
usage record -f {folder}/sample.json
usage show search -n acme-prod
usage show --account acme
usage history search -n acme-prod
report
status
enforcement
install --image berth --dry-run
uninstall
"""
# It never ends, and prints what `resource set` does for each report.
NO_EXAMPLE = {"berth resource collect"}
# What happens in the background while a reader moves on, by the start of the block that needs it.
PAUSES = {
    "kubectl -n acme-prod run search": "kubectl -n acme-prod get serviceaccounts | grep -q default",
    "berth refusals": "kubectl -n acme-prod get events | grep -q 'Insufficient CPU'",
}
TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): None}


def with_pause(block):
    awaited = (check for start, check in PAUSES.items() if block.startswith(start))
    return (
        "".join(f"for _ in $(seq 150); do {check} && break; sleep 0.2; done\n" for check in awaited) + block
    )


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs" / "first-steps.md").read_text(), re.S | re.M)
    (folder / "steps.sh").write_text("set -e\n" + "".join(map(with_pause, blocks)))
    # A second round of usage would find the seat taken, and add an alert to what commands print.
    settings = {"BERTH_METERING_INTERVAL": "1s", "BERTH_USAGE_INTERVAL": "1h"}
    with started(folder / "sandbox", "--play", folder / "steps.sh", **settings) as sandbox:
        yield sandbox


def merged(shapes):
    """One shape that has the fields of them all."""
    known = [each for each in shapes if each is not None]
    if known and all(isinstance(each, dict) for each in known):
        keys = dict.fromkeys(key for each in known for key in each)
        return {key: merged([each.get(key) for each in known]) for key in keys}
    if known and all(isinstance(each, list) for each in known):
        items = [item for each in known for item in each]
        return [merged(items)] if items else []
    return known[0] if known else None


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return merged([[shape(item) for item in value]]) if isinstance(value, list) else TYPES[type(value)]


def undocumented(found, documented, path=""):
    """Fields that the page lacks. It cannot know what is inside one that it shows as empty."""
    if isinstance(found, dict) and isinstance(documented, dict) and documented:
        for key, item in found.items():
            if key in documented:
                yield from undocumented(item, documented[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}"
    elif isinstance(found, list) and isinstance(documented, list) and found and documented:
        yield from undocumented(found[0], documented[0], f"{path}[]")


def test_the_first_ten_minutes_go_as_the_page_says(played):
    printed = (played.folder / "output.txt").read_text()

    assert printed.count("Insufficient CPU quota. Available: 600m, Requested: 800m") >= 3
    assert printed.count("exit code 1") == 2
    assert re.search(r"berth.mcp/solver .* unit-hours .* 360 ", printed)
    assert played.cluster.get("Pod", "search", "acme-prod")["spec"]["nodeName"] == "node001"


def test_the_json_page_has_every_field_that_commands_print(played, request):
    cluster, folder = played.cluster, played.folder
    (folder / "deployment.json").write_text(
        json.dumps(objects.workload("Deployment", "acme-prod", replicas=9))
    )
    sample = {"containerId": "acme-prod/search/search", "accountId": "acme", "cpuUsageMillicores": 390}
    (folder / "sample.json").write_text(json.dumps(sample | {"memoryUsageBytes": 1, "diskUsageBytes": 1}))
    cluster.parked(cluster.create(objects.pod("default", objects.small(asks={"solver": 1}), name="next")))

    shapes = {}
    for example in EXAMPLES.strip().splitlines():
        result = cluster.berth(*shlex.split(example.format(folder=shlex.quote(str(folder)))), "-ojson")
        assert result.out, result.err
        printed = json.loads(result.out)
        if example.startswith("install"):
            printed["items"] = [{}]  # Kubernetes objects of every kind.
        shapes[f"berth {example.replace('{folder}/', '')}"] = shape(printed)
    if request.config.getoption("--rewrite-json-page"):
        sections = (
            f"\n## {example}\n\n```yaml\n{dump(found, flow=True)}```\n" for example, found in shapes.items()
        )
        JSON_PAGE.write_text(INTRODUCTION + "".join(sections))

    page = dict(re.findall(r"^## ([^\n]*)\n\n```yaml\n(.*?)^```", JSON_PAGE.read_text(), re.S | re.M))
    assert page.keys() == shapes.keys(), "run make generate-json"
    for example, found in shapes.items():
        assert list(undocumented(found, yaml.safe_load(page[example]))) == [], (
            f"{example}: run make generate-json"
        )
    with_json = {
        words for words, command in commands() if any("--output" in each.opts for each in command.params)
    }
    assert {
        words for words in with_json if not any(f"{example} ".startswith(f"{words} ") for example in shapes)
    } == NO_EXAMPLE
