"""The agent's state machine, launch credentials, and the keeper's journal."""

import asyncio
import errno
import os

import msgspec
import pytest
from msgspec.structs import replace

from rota.engine.agent.credentials import LIFETIME_US, Signer, Untrusted
from rota.engine.agent.hardware import describe_cards
from rota.engine.agent.launch import Host
from rota.engine.agent.machine import AgentMachine
from rota.engine.agent.protocol import (
    Brief,
    Exited,
    Join,
    Launch,
    Orders,
    Report,
    Started,
    StepLaunch,
)
from rota.engine.keeper import containment, journal, keeper
from rota.engine.keeper.containment import Pens
from rota.engine.keeper.journal import Begun, Forgotten, Journal
from rota.engine.keeper.protocol import Account, Memory
from rota.engine.keeper.session import FIRST_CALL_S, Holder
from rota.engine.streams import HOLDER, Attach, Hangup
from rota.events.model import SECOND_US, Hardware, JobSpec, Payload, Share, Step, StepPart

KEY, OTHER = (7, 0, 1), (7, 1, 1)
ANN = Account(1000, 1000, (1000,), "/home/ann", "/bin/sh")
SHARE = Share("n1", 1, {"cpus": 1})
SCRIPT = {7: (b"#!x", ANN)}


class Pair:
    """An agent, and the controller's end of its link. Their clocks are a day apart."""

    def __init__(self, *facts):
        host = Host("n1", "/home", "/scripts", {"ann": ANN}.get)
        memory = Memory("spool", "sampled", [fact.key for fact in facts], list(facts))
        self.agent = AgentMachine(
            host, Join("n1", Hardware(1, 1), "agent", "", [], []), memory, b"key"
        )
        self.connect(b"first")

    def connect(self, session, key=b"key"):
        self.join = self.agent.join(session, 0, "")
        self.signer = Signer(key, self.join, 86_400 * SECOND_US)

    def signed(self, *keys, at_s=0, epoch=1, user="ann", payload=Payload(b"#!x"), **fields):  # noqa: B008
        spec = JobSpec("j", "/d", array="0-1")
        brief = Brief(spec, 2, payload and msgspec.msgpack.encode(payload))
        launches = [Launch(None, key, user, SHARE, 0, key[1], 8, None, {}) for key in keys]
        orders = Orders(epoch=epoch, briefs={7: brief}, launch=launches, **fields)
        self.signer.sign(orders, (86_400 + at_s) * SECOND_US)
        return orders

    def deliver(self, orders, at_s=0):
        arrived = msgspec.msgpack.decode(msgspec.msgpack.encode(orders), type=Orders)
        return self.agent.on_orders(arrived, at_s * SECOND_US)

    def order(self, *keys, **fields):
        return self.deliver(self.signed(*keys, **fields))

    def refuses(self, orders, why, at_s=0):
        known = self.agent.join(self.join.session, 0, "").known
        with pytest.raises(Untrusted, match=why):
            self.deliver(orders, at_s)
        assert self.agent.join(self.join.session, 0, "").known == known


def test_a_repeated_launch_starts_one_process():
    pair = Pair()
    assert [each.key for each in pair.order(KEY).commands.allot] == [KEY]
    assert pair.order(KEY).commands.allot == []
    assert Pair(Started(KEY, 1, "", "")).order(KEY).commands.allot == []


@pytest.mark.parametrize(
    "change",
    [
        {"credential": None},
        {"key": (7, 0, 2)},
        {"key": (7, 1, 1)},
        {"user": "root"},
        {"share": Share("n1", 1, {"cpus": 2})},
        {"share": Share("n1", 1, {"cpus": 1}, (0,))},
        {"time_limit_s": 10**6},
    ],
    ids=str,
)
def test_a_launch_that_differs_from_what_was_signed_is_refused(change):
    pair = Pair()
    orders = pair.signed(KEY)
    orders.launch = [replace(orders.launch[0], **change)]
    pair.refuses(orders, "not signed")


def test_so_is_one_with_another_script_epoch_key_or_node():
    pair = Pair()
    pair.refuses(
        replace(pair.signed(KEY), briefs=pair.signed(payload=Payload(b"#!y")).briefs), "not signed"
    )
    pair.refuses(replace(pair.signed(KEY), epoch=2), "not signed")
    elsewhere = replace(pair.signed(KEY).launch[0], share=Share("n2", 1, {"cpus": 1}))
    pair.signer.sign(orders := replace(pair.signed(), launch=[elsewhere]), 86_400 * SECOND_US)
    pair.refuses(orders, "not signed")
    pair.connect(b"second", key=b"another node's")
    pair.refuses(pair.signed(KEY, launch_key=b"another node's"), "not signed")


def test_a_step_needs_a_credential_too():
    step = StepLaunch(None, KEY, "ann", SHARE, 0, Step(0, "s", (StepPart("n1", 1, 1),)), 0, {})
    pair = Pair()
    pair.refuses(Orders(epoch=1, steps=[step]), "not signed")
    assert len(pair.order(steps=[step]).commands.steps) == 1


def test_a_credential_expires_by_the_agents_own_clock():
    pair, lifetime_s = Pair(), LIFETIME_US // SECOND_US
    pair.refuses(pair.signed(KEY, at_s=10), "expired", at_s=11 + lifetime_s)
    assert pair.deliver(pair.signed(KEY, at_s=10), at_s=10 + lifetime_s).commands.allot


def test_a_credential_works_once_even_after_its_attempt_is_forgotten():
    pair = Pair()
    pair.deliver(orders := pair.signed(KEY))
    pair.agent.on_report(Report([Exited(KEY, 5)]))
    pair.order(forget=[KEY])
    pair.refuses(orders, "replay")
    pair.connect(b"second")
    pair.refuses(orders, "replay")


def test_a_credential_issued_before_a_stop_is_revoked_and_a_later_attempt_is_not():
    pair = Pair()
    cancel, launch = pair.signed(stop=[KEY]), pair.signed(KEY, at_s=10)
    pair.deliver(cancel, at_s=12)
    assert pair.deliver(launch, at_s=13).commands.allot[0].is_revoked
    again = pair.signed((7, 0, 2), at_s=200)
    assert not pair.deliver(again, at_s=200).commands.allot[0].is_revoked
    pair.refuses(again, "replay", at_s=200)
    assert (
        pair.deliver(pair.signed(OTHER, stop=[OTHER], at_s=200), 200).commands.allot[0].is_revoked
    )


def test_an_older_epoch_is_refused():
    pair = Pair()
    pair.order(epoch=2)
    pair.refuses(pair.signed(KEY, epoch=1), "older")


def test_an_exit_is_offered_until_it_is_in_the_log_and_the_script_goes_with_the_last():
    pair = Pair()
    assert pair.order(KEY, OTHER).write_scripts == SCRIPT
    assert pair.order(forget=[KEY]).commands.forget == []
    pair.agent.on_report(Report([Exited(KEY, 5), Exited(OTHER, 6)]))
    assert pair.order(forget=[KEY]).delete_scripts == []
    assert pair.agent.join(b"first", 0, "").facts == [Exited(OTHER, 6)]
    assert pair.order(forget=[OTHER]).delete_scripts == [7]


def test_a_job_without_its_payload_or_its_user_fails_with_the_cause():
    assert "script" in Pair().order(KEY, payload=None).commands.allot[0].error
    assert Pair().order(KEY, user="bob").commands.allot[0].error == "node n1 has no user bob"


@pytest.mark.parametrize(
    ("names", "described"),
    [
        ([], ""),
        (["NVIDIA A100-SXM4-80GB"] * 2 + ["Tesla V100-PCIE-32GB"], "a100:2,v100:1"),
        (["NVIDIA GeForce RTX 3080 Ti", "NVIDIA GeForce RTX 3080"], "rtx3080ti:1,rtx3080:1"),
        (["NVIDIA H100 80GB HBM3", "NVIDIA RTX 6000 Ada Generation"], "h100:1,rtx6000ada:1"),
        (["NVIDIA L4", "NVIDIA TITAN RTX"], "l4:1,titanrtx:1"),
        (["Tesla T4", "NVIDIA L4", "Tesla T4"], "3"),
    ],
)
def test_gpus_are_typed_by_their_model(names, described):
    assert describe_cards(names) == described


def test_the_journal_survives_its_keeper_and_a_torn_note(tmp_path):
    path = tmp_path / "journal"
    first = Journal(path)
    first.note([Begun([KEY, OTHER, (8, 0, 1)]), Exited(KEY, 5, 3), Forgotten([OTHER])])
    path.write_bytes(path.read_bytes() + (9).to_bytes(8) + b"\x93")
    second = Journal(path)
    assert (second.spool_id, second.attempts) == (
        first.spool_id,
        {KEY: [Exited(KEY, 5, 3)], (8, 0, 1): []},
    )


@pytest.mark.parametrize("was_closed", [True, False])
def test_after_a_reboot_only_a_closed_journal_is_trusted_to_be_whole(tmp_path, was_closed):
    path = tmp_path / "journal"
    before = Journal(path)
    if was_closed:
        before.close()
    boot_id = before._boot_id.encode()
    path.write_bytes(path.read_bytes().replace(boot_id, boot_id[::-1]))
    assert (Journal(path).spool_id == before.spool_id) is was_closed


def test_the_journal_stays_small_and_recovers_from_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "REWRITE_AT_BYTES", 1000)
    path = tmp_path / "journal"
    notes = Journal(path)
    for job_id in range(200):
        notes.note([Begun([(job_id, 0, 1)]), Forgotten([(job_id, 0, 1)])])
    assert path.stat().st_size < 1500

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            notes.note([Exited(KEY, 5)])
    notes.sync()
    assert Journal(path).facts() == [Exited(KEY, 5)]


def test_a_script_is_written_anew_after_a_restart_or_a_failure():
    pair = Pair(Exited(KEY, 5, lost=True))
    todo = pair.order((7, 0, 2), forget=[KEY])
    assert (todo.write_scripts, todo.delete_scripts) == (SCRIPT, [])
    pair.agent.on_script_failure(todo, 7, "no space")
    assert "no space" in todo.commands.allot[0].fault
    assert pair.order(OTHER).write_scripts == SCRIPT


def test_a_keeper_stays_until_its_exits_are_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "FIRST_AGENT_WAIT_S", 0)
    monkeypatch.setattr(keeper, "SYNC_AFTER_S", 0.01)
    monkeypatch.setattr(containment, "CGROUP_ROOT", tmp_path)
    notes = Journal(tmp_path / "journal")
    notes.note([Exited(KEY, 5, 3)])

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def scenario():
        with monkeypatch.context() as patch:
            patch.setattr(os, "fdatasync", full)
            running = asyncio.ensure_future(
                keeper.Keeper(notes, Pens("unused"), 1024).run(str(tmp_path / "socket"))
            )
            await asyncio.sleep(0.1)
            assert not running.done()
        await running

    asyncio.run(scenario())
    assert Journal(tmp_path / "journal").facts() == [Exited(KEY, 5, 3)]


class Unpaused:
    is_paused = False


@pytest.mark.parametrize(("has_called", "patience_s"), [(False, FIRST_CALL_S), (True, 300)])
def test_a_caller_is_given_up_only_for_the_time_that_it_could_have_called(has_called, patience_s):
    let_go = []
    holder = Holder("ann", let_go.append, Unpaused())
    if has_called:
        holder.attach(Attach(KEY, HOLDER, None, 0, 1), 1, lambda output: None)
        holder.hear(Hangup(for_good=False))
    for is_reachable in [False] * 1000 + [True] * patience_s:
        holder.tick(is_reachable, 300)
    assert let_go == []
    holder.tick(True, 300)
    assert let_go == [None]
