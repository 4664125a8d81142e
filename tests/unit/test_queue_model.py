"""The queue against a twin that is too slow to use and simple enough to trust, on seeded random contests."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import combinations, takewhile

import pytest

from berth.policy.queue import contenders as room
from berth.policy.queue.contenders import Standing
from berth.policy.queue.queue import Why, line_up
from tests.harness.contests import NOW, contest, holder, next_preemption, waiter

HOSTS = ["n1", "n2", "n3"]
ACCOUNTS = "abc"


def random_demand(rng, names):
    return {
        name: rng.choice([1, 1, 1, 2, 3])
        for name in sorted(rng.sample(names, rng.choice([1, 1, 2][: len(names) + 1])))
    }


def random_case(rng, names=("gpu", "seat", "swap", "token")):
    """The arguments of `contest`."""
    names = rng.sample(names, rng.randint(1, len(names)))
    capacities = {
        name: {host: rng.randint(0, 4) for host in HOSTS} if name in ("gpu", "swap") else rng.randint(1, 7)
        for name in names
    }
    holders = []
    for number in range(rng.randint(0, 12)):
        node = rng.choice(HOSTS)
        new = holder(
            f"h{number}", rng.choice(ACCOUNTS), rng.randint(0, 2), number, node, **random_demand(rng, names)
        )
        if min(free_units(capacities, [*holders, new]).values()) >= 0:
            holders.append(new)
    waiters = [
        waiter(
            f"w{number}",
            rng.choice(ACCOUNTS),
            rng.randint(0, 2),
            rng.randint(0, 5),
            rng.choice([None, None, rng.sample(HOSTS, rng.randint(0, 3))]),
            rng.choice([Standing.IN_LINE] * 9 + [Standing.GATED, Standing.KEEPS_PLACE, Standing.PASSED_OVER]),
            **random_demand(rng, names),
        )
        for number in range(rng.randint(1, 9))
    ]
    weights = {account: rng.choice([1, 1, 2, 3]) for account in ACCOUNTS}
    stale = rng.choice([()] * 6 + [("n1",), ("seat",)])
    return {
        "capacities": capacities,
        "waiters": waiters,
        "holders": holders,
        "weights": weights,
        "stale": stale,
    }


def pool_of(capacities, name, host):
    return name, host if isinstance(capacities[name], dict) else "set"


def free_units(capacities, holders):
    free = {}
    for name, given in capacities.items():
        free |= {
            (name, owner): count
            for owner, count in (given if isinstance(given, dict) else {"set": given}).items()
        }
    for each in holders:
        for name, amount in each.demand.items():
            free[pool_of(capacities, name, each.node)] -= amount
    return free


def total(capacities, name):
    return sum(count for (each, _), count in free_units(capacities, []).items() if each == name)


def held_by(holders):
    held = Counter()
    for each in holders:
        held.update({(each.account, name): amount for name, amount in each.demand.items()})
    return held


def hosts_for(case, pod, free):
    """Where `free` has all that the pod asks for."""
    return [
        host
        for host in HOSTS
        if pod.standing is not Standing.GATED
        and (pod.nodes is None or host in pod.nodes)
        and all(
            free[pool := pool_of(case["capacities"], name, host)] >= need and not {*pool} & {*case["stale"]}
            for name, need in pod.demand.items()
        )
    ]


def check_against_twin(case):
    """Follow the queue, and at each step work out from scratch who must be next and what it must get."""
    capacities, queue = case["capacities"], line_up(contest(**case))
    empty, free, held = (
        free_units(capacities, []),
        free_units(capacities, case["holders"]),
        held_by(case["holders"]),
    )
    left, awaited = list(case["waiters"]), set()

    def rank(pod):
        share = max(
            Fraction(held[pod.account, name], case["weights"][pod.account] * (total(capacities, name) or 1))
            for name in pod.demand
        )
        is_last, is_ordinary = pod.standing is Standing.PASSED_OVER, pod.standing is not Standing.KEEPS_PLACE
        return is_last, -pod.priority, is_ordinary, share, pod.created, pod.key

    def lack(pod, host):
        return {
            name: Fraction(need - free[pool], need)
            for name, need in pod.demand.items()
            if free[pool := pool_of(capacities, name, host)] < need
        }

    for pod, why, set_aside in queue.entries.values():
        assert pod is min(left, key=rank), "order"
        left.remove(pod)
        given = {each.resource: each.amount for each in set_aside}
        possible = hosts_for(case, pod, empty)
        assert (why is Why.TURN) == bool(hosts_for(case, pod, free)), "an idle unit that it could use"
        assert (pod.key in queue.places) == bool(possible)
        assert len({each.owner for each in set_aside} - {"set"}) <= 1, "on one host"
        if why is Why.TURN:
            assert given == pod.demand
            unreserved = hosts_for(case, pod, free_units(capacities, case["holders"]))
            assert set(unreserved) - queue.hosts_closed_to(pod.key).keys() == set(hosts_for(case, pod, free))
        elif not possible or pod.standing is Standing.PASSED_OVER:
            assert not given, "it holds up nobody"
        elif awaited.isdisjoint(pod.demand):
            least = min(sum(lack(pod, host).values()) for host in possible)
            assert why is Why.NEXT
            assert sum(1 - Fraction(given.get(name, 0), need) for name, need in pod.demand.items()) == least
        if why is Why.NEXT:
            awaited |= {name for name, need in pod.demand.items() if given.get(name, 0) < need}
        for name, owner, amount in set_aside:
            assert owner == "set" or owner in possible
            free[name, owner] -= amount
            held[pod.account, name] += amount
    assert not left
    assert min(free.values()) >= 0
    return queue


@pytest.mark.parametrize("few_nodes", [0, 64])
def test_order_and_what_is_set_aside_agree_with_the_twin(monkeypatch, few_nodes):
    monkeypatch.setattr(room, "FEW_NODES", few_nodes)
    seen = Counter()
    for seed in range(700):
        rng = random.Random(seed)
        case = random_case(rng)
        queue = check_against_twin(case)
        seen.update(entry.why for entry in queue.entries.values())
        rng.shuffle(case["waiters"])
        assert list(line_up(contest(**case)).entries.items()) == list(queue.entries.items())
    assert (
        min(seen[why] for why in (Why.TURN, Why.NEXT, Why.BEHIND, Why.NO_NODE, Why.STALE, Why.TOO_LARGE)) > 50
    )


def start_those_whose_turn_it_is(case, queue):
    for pod, why, set_aside in queue.entries.values():
        if why is Why.TURN:
            host = next((each.owner for each in set_aside if each.owner != "set"), "n1")
            case["waiters"].remove(pod)
            case["holders"].append(
                holder(pod.key.name, pod.account, pod.priority, pod.created, host, **pod.demand)
            )


def test_no_waiter_starves_or_deadlocks_behind_an_endless_stream_of_small_pods():
    for seed in range(100):
        rng = random.Random(seed)
        case = random_case(rng) | {"stale": ()}
        empty = free_units(case["capacities"], [])
        case["waiters"] = [each._replace(priority=0, standing=Standing.IN_LINE) for each in case["waiters"]]
        owed = {each.key for each in case["waiters"] if hosts_for(case, each, empty)}
        before = line_up(contest(**case))
        for step in range(10, 200):
            if owed.isdisjoint(each.key for each in case["waiters"]):
                break
            case["waiters"].append(
                waiter(f"s{step}", rng.choice(ACCOUNTS), 0, step, **{rng.choice([*case["capacities"]]): 1})
            )
            case["holders"] = case["holders"][1:]
            queue = line_up(contest(**case))
            start_those_whose_turn_it_is(case, queue)
            gained, before = set(queue.gained_since(before)), queue
            case["waiters"] = [
                each._replace(standing=Standing.KEEPS_PLACE) if each.key in gained else each
                for each in case["waiters"]
            ]
        else:
            pytest.fail(f"seed {seed}: a waiter starved")


def without(case, victims):
    return case | {"holders": [each for each in case["holders"] if each not in victims]}


def runs(case, pod):
    return line_up(contest(**case)).entries[pod.key].why is Why.TURN


def fair_share(case, account, name):
    queue = line_up(contest(**case))
    waiting = [each for each in case["waiters"] if each.key in queue.places]
    waiting = [each for each in waiting if queue.entries[each.key].why is not Why.PASSED_OVER]
    accounts = {each.account for each in [*case["holders"], *waiting] if name in each.demand}
    return Fraction(
        total(case["capacities"], name) * case["weights"][account], sum(map(case["weights"].get, accounts))
    )


@pytest.mark.parametrize("policy", ["LowerPriority", "FairShare"])
def test_victims_are_allowed_sufficient_and_each_needed(policy):
    found = Counter()
    for seed in range(700):
        case = random_case(random.Random(seed))
        assert next_preemption(line_up(contest(**case))) is None
        case["preemption"] = policy
        if not (chosen := next_preemption(line_up(contest(**case)))):
            continue
        pod, victims = chosen.waiter, chosen.victims
        assert not runs(case, pod)
        assert runs(without(case, victims), pod)
        for victim in victims:
            found[victim.priority == pod.priority] += 1
            free = free_units(
                case["capacities"], without(case, [each for each in victims if each is not victim])["holders"]
            )
            for earlier in takewhile(
                lambda entry, pod=pod: entry.waiter is not pod, line_up(contest(**case)).entries.values()
            ):
                for name, owner, amount in earlier.set_aside:
                    free[name, owner] -= amount
            assert not hosts_for(case, pod, free), "a needless victim"
            assert victim.priority < pod.priority or (
                victim.priority == pod.priority and policy == "FairShare"
            )
        for victim in victims:
            if victim.priority == pod.priority:
                left = held_by(without(case, victims)["holders"])
                assert all(
                    left[victim.account, name] >= fair_share(case, victim.account, name)
                    for name in victim.demand
                ), seed
    assert found[False] > 50
    assert (found[True] > 5) == (policy == "FairShare")


def test_for_one_resource_no_other_victims_are_less_important_or_fewer():
    found = 0
    for seed in range(500):
        rng = random.Random(seed)
        case = random_case(rng, [rng.choice(["gpu", "seat"])]) | {"preemption": "LowerPriority"}
        pod = case["waiters"][0]._replace(priority=2, standing=Standing.IN_LINE)
        case["waiters"] = [pod]
        lower = [each for each in case["holders"] if each.priority < pod.priority]

        def cost(victims):
            return max((each.priority for each in victims), default=-math.inf), len(victims)

        options = [
            victims
            for count in range(4)
            for victims in combinations(lower, count)
            if hosts_for(case, pod, free_units(case["capacities"], without(case, victims)["holders"]))
        ]
        chosen = next_preemption(line_up(contest(**case)))
        assert cost(chosen.victims if chosen else ()) == min(map(cost, options), default=cost(()))
        found += bool(chosen)
    assert found > 50


def test_preemption_comes_to_rest_although_every_victim_comes_back():
    for seed in range(300):
        case = random_case(random.Random(seed)) | {"preemption": "FairShare"}
        case["waiters"] = [each._replace(standing=Standing.IN_LINE) for each in case["waiters"]]
        evictions = Counter()
        for step in range(100):
            start_those_whose_turn_it_is(case, line_up(contest(**case)))
            if not (chosen := next_preemption(line_up(contest(**case)))):
                break
            dying = [
                each._replace(deadline=NOW + 5) if each in chosen.victims else each
                for each in case["holders"]
            ]
            again = next_preemption(line_up(contest(**case | {"holders": dying})))
            assert again is None or again.waiter is not chosen.waiter, "evicted twice for one waiter"
            case = without(case, chosen.victims)
            for each in chosen.victims:
                evictions[each.key] += 1
                case["waiters"].append(
                    waiter(each.key.name, each.account, each.priority, 100 + step, **each.demand)
                )
        assert max(evictions.values(), default=0) <= 3, seed
