"""Telling a collector's rounds, and its failures, from its lines."""

import asyncio
from contextlib import aclosing

from berth.collector import Rounds, Script, ScriptFault


def outcome(script, most=None):
    """The reports of one run, and then its fault if it had one."""

    async def run():
        seen = []
        try:
            async with aclosing(script.run()) as stream:
                async for report in stream:
                    seen.append({name: each.value for name, each in report.items()})
                    if len(seen) == most:
                        break
        except ScriptFault as fault:
            seen.append(str(fault))
        return seen

    return asyncio.run(run())


def test_lines_with_pauses_between_them_go_out_as_whole_rounds():
    rounds = Rounds({"a": 1, "b": 1}, 0)
    lines = [(3, {"a": 2}), (3.2, {}), (3.5, {"b": 2}), (6.5, {"a": 3}), (7, {"b": 3})]

    assert [report for now, each in lines for report in rounds.add(each, now)] == [
        {"a": number, "b": number} for number in (1, 2, 3)
    ]


def test_a_name_that_is_no_longer_printed_holds_up_the_others_only_briefly():
    rounds = Rounds({"a": 1, "b": 1}, 0)
    lines = [(1, {"a": 2, "b": 2}), (2, {"a": 3}), (3, {}), (4.5, {}), (5, {"a": 4})]

    assert [list(rounds.add(each, now)) for now, each in lines] == [
        [{"a": 2, "b": 2}],
        [],
        [],
        [{"a": 3}],
        [{"a": 4}],
    ]


def test_a_script_that_was_seen_to_exit_is_not_taken_for_one_that_keeps_running():
    command = ["sh", "-c", "echo a=9; sleep 1; echo a=5; sleep 0.5; exit 1"]
    script = Script(command, interval=30, patience=60, keeps_running=False)
    outcome(script)

    assert outcome(script) == ["it exited with status 1"]


def test_a_script_that_is_said_to_keep_running_publishes_its_first_round():
    command = ["sh", "-c", "echo 1 a 4; sleep 600"]

    assert outcome(Script(command, 30, patience=60, keeps_running=True), most=1) == [{"a": 4}]
    [fault] = outcome(Script(command, 30, patience=1, keeps_running=False))
    assert "pass --keeps-running" in fault
