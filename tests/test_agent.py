"""The agent's state machine, and the keeper's journal."""

import asyncio
import errno
import os

import msgspec
import pytest

from rota.engine.agent import journal, keeper
from rota.engine.agent.journal import Begun, Forgotten, Journal
from rota.engine.agent.launch import Host
from rota.engine.agent.machine import AgentMachine, StaleOrders
from rota.engine.agent.protocol import Brief, Exited, Launch, Orders, Report, Started
from rota.events.model import Hardware, JobSpec, Payload, Share

KEY, OTHER = (7, 0, 1), (7, 1, 1)


def machine(*facts):
    host = Host("n1", False, "/scripts", {b"ROTA_HOME": b"/home"})
    return AgentMachine(host, Hardware(1, 1), "agent", Report(list(facts), "spool"))


def orders(*keys, epoch=1, payload=Payload(b"#!x"), **fields):  # noqa: B008
    brief = Brief(
        "ann", JobSpec("j", "/d", array="0-1"), 2, payload and msgspec.msgpack.encode(payload)
    )
    shares = (Share("n1", 1, {"cpus": 1}),)
    launches = [Launch(key, key[1], 8, shares, "main", "normal", "", None) for key in keys]
    return Orders(epoch, "c", 30, {7: brief}, launches, **fields)


def test_a_repeated_launch_starts_one_process():
    agent = machine()
    assert [each.key for each in agent.on_orders(orders(KEY)).commands.spawn] == [KEY]
    assert agent.on_orders(orders(KEY)).commands.spawn == []
    assert machine(Started(KEY, 1, "", "")).on_orders(orders(KEY)).commands.spawn == []


def test_an_older_epoch_is_refused():
    agent = machine()
    agent.on_orders(orders(epoch=2))
    with pytest.raises(StaleOrders):
        agent.on_orders(orders(KEY, epoch=1))
    assert agent.join().known == []


def test_an_exit_is_offered_until_it_is_in_the_log_and_the_script_goes_with_the_last():
    agent = machine()
    assert agent.on_orders(orders(KEY, OTHER)).write_scripts == {7: b"#!x"}
    assert agent.on_orders(orders(forget=[KEY])).commands.forget == []
    agent.on_report(Report([Exited(KEY, 5), Exited(OTHER, 6)]))
    assert agent.on_orders(orders(forget=[KEY])).delete_scripts == []
    assert agent.join().facts == [Exited(OTHER, 6)]
    assert agent.on_orders(orders(forget=[OTHER])).delete_scripts == [7]


def test_a_job_without_its_payload_fails_with_the_cause():
    assert "script" in machine().on_orders(orders(KEY, payload=None)).commands.spawn[0].error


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
    agent = machine(Exited(KEY, 5, lost=True))
    todo = agent.on_orders(orders((7, 0, 2), forget=[KEY]))
    assert (todo.write_scripts, todo.delete_scripts) == ({7: b"#!x"}, [])
    agent.on_script_failure(todo, 7, "no space")
    assert "no space" in todo.commands.spawn[0].error
    assert agent.on_orders(orders(OTHER)).write_scripts == {7: b"#!x"}


def test_a_keeper_stays_until_its_exits_are_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "FIRST_AGENT_WAIT_S", 0)
    monkeypatch.setattr(keeper, "SYNC_AFTER_S", 0.01)
    notes = Journal(tmp_path / "journal")
    notes.note([Exited(KEY, 5, 3)])

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def scenario():
        with monkeypatch.context() as patch:
            patch.setattr(os, "fdatasync", full)
            running = asyncio.ensure_future(keeper.Keeper(notes).run(str(tmp_path / "socket")))
            await asyncio.sleep(0.1)
            assert not running.done()
        await running

    asyncio.run(scenario())
    assert Journal(tmp_path / "journal").facts() == [Exited(KEY, 5, 3)]
