"""What a volume claim is charged."""

import pytest

from berth.cluster.accounts import charged
from berth.model.account import AccountSpec, PlanSpec
from berth.model.base import Key
from berth.model.charged import Claimed
from berth.model.core import VolumeClaim
from berth.model.pod import Pod
from berth.policy.charge import claimed, storage_charge, total_charge
from berth.policy.pod_policy import PodPolicy, Reason, Tenant
from berth.policy.quota.judge import judge_claim
from berth.policy.quota.refusal import refusal_message
from tests.harness import objects, values
from tests.harness.values import amounts

PLAN = PlanSpec.model_validate({"total": {"storage": "10"}})
POLICY = PodPolicy(Tenant("acme", AccountSpec(), PLAN))
WHOLE = amounts(storage=4, persistentvolumeclaims=1)


def server(**more):
    made = objects.pod("ns", name="server", volumes=[objects.ephemeral_volume("tmp", "4"), {"name": "other"}])
    made["metadata"]["uid"] = "its-uid"
    return Pod.model_validate(made | more)


def claim(size, name="server-tmp", owner_uid="its-uid", **more):
    made = objects.claim("ns", size, name=name)
    owner = {"kind": "Pod", "name": "server", "uid": owner_uid, "controller": True}
    made["metadata"]["ownerReferences"] = [owner] if owner_uid else []
    return claimed(VolumeClaim.model_validate(made | more))


@pytest.mark.parametrize(
    ("name", "size", "owner_uid", "expected"),
    [
        ("server-tmp", "4", "its-uid", {}),
        ("server-tmp", "7", "its-uid", amounts(storage=3)),
        ("server-tmp", "4", "a namesake's", WHOLE),
        ("server-tmp", "4", None, WHOLE),
        ("server-other", "4", "its-uid", WHOLE),
    ],
)
def test_only_what_a_pod_is_charged_for_is_left_out(name, size, owner_uid, expected):
    charge = storage_charge(name, claim(size, name, owner_uid), charged(server()))

    assert charge == expected


def test_a_claim_counts_in_full_once_its_pod_does_not():
    for pod in (None, charged(server(status={"phase": "Failed"}))):
        assert storage_charge("server-tmp", claim("4"), pod) == WHOLE


def test_a_claim_that_has_grown_stays_charged_when_its_request_is_lowered():
    assert claim("4", status={"allocatedResources": {"storage": "9"}}).size == 9000


def test_an_absurd_claim_and_one_that_takes_a_pod_as_its_owner_are_refused():
    verdict = judge_claim("server-tmp", claim("1e99"), POLICY, claim("4", owner_uid=None))

    assert [each.reason for each in verdict.violations] == [Reason.TOO_LARGE, Reason.CONFLICT]
    assert refusal_message(verdict, POLICY).endswith(
        "on plan 'free'. For more, run: berth explain account/acme"
    )


def test_a_claim_needs_room_only_if_it_is_new_or_grows():
    def needed(size, old):
        return judge_claim("server-tmp", claim(size), POLICY, old and claim(old)).charge

    assert (needed("4", None), needed("4", "3"), needed("4", "4")) == (WHOLE, WHOLE, None)


def test_an_accounts_usage_counts_a_claim_that_its_pod_pays_for_once():
    owner = charged(values.pod())._replace(uid="u", amounts={"storage": 5000}, claims=(("p-data", 5000),))
    ephemeral = Claimed("c", 1, 5000, "p", "u")

    at_home = total_charge({Key("a", "p"): owner}, {Key("a", "p-data"): ephemeral})
    elsewhere = total_charge({Key("a", "p"): owner}, {Key("b", "p-data"): ephemeral})

    assert at_home == {"storage": 5000}
    assert elsewhere == {"storage": 10000, "persistentvolumeclaims": 1000}
