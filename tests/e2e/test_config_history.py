"""Past configurations: who changed what, and the way back."""

import os
import pwd

import pytest

from rota.errors import Refusal
from tests.cluster import Cluster
from tests.users import public_directory

FIRST = '[[partitions]]\nname = "batch"\nmax_time_s = 3600\n'
SECOND = FIRST.replace("3600", "60") + '[[limits]]\nname = "two"\nper_user = ["all"]\njobs = 2\n'
LIMIT = {"name": "two", "per_user": ["all"], "jobs": 2}
CHANGES = [
    {"key": "partitions.batch.max_time_s", "before": 3600, "after": 60},
    {"key": "limits.two", "before": None, "after": LIMIT},
]


def test_history_diff_and_rollback(fresh):
    cluster = fresh.up(config=FIRST)
    assert "never changed" in cluster.fails("config", "rollback")
    second = cluster.write("second.toml", SECOND)
    assert cluster.json("config", "diff", second)["changes"] == CHANGES
    cluster.run("config", "apply", second)
    cluster.run("config", "apply", cluster.write("rota.toml", SECOND))

    bad = cluster.write("bad.toml", SECOND.replace('per_user = ["all"]', 'partitions = ["bach"]'))
    assert "bad.toml:6: limits.0.partitions: " in cluster.fails("config", "apply", bad)
    assert cluster.json("config", "diff")["changes"] == CHANGES
    assert cluster.run("config", "diff", 1, second).stdout.splitlines()[2:] == [
        "~ partitions.batch.max_time_s: 3600 -> 60",
        '+ limits.two = { name = "two", per_user = ["all"], jobs = 2 }',
    ]

    done = cluster.run("config", "rollback")
    assert "Rolled back to version 1." in done.stdout
    assert "rota.toml is as it was" in done.stderr
    assert cluster.json("config", "show", 1) == cluster.client.get("/v1/config")["config"]
    assert "already" in cluster.run("config", "rollback", 1).stdout
    assert cluster.json("config", "rollback", 2)["changes"] == CHANGES
    assert "no version 9" in cluster.fails("config", "rollback", 9)
    with pytest.raises(Refusal, match="changed meanwhile"):
        cluster.client.send("Reconfigure", config={}, restores=1, replaces=4)

    cluster.wipe_views()
    history = cluster.json("config", "history")
    assert [(each["version"], each["restores"], len(each["changes"])) for each in history] == [
        *((1, None, 2), (2, None, 2), (3, None, 0), (4, 1, 2), (5, 2, 2))
    ]
    assert {each["by"] for each in history} == {pwd.getpwuid(os.getuid()).pw_name}
    assert history[1]["source"] == str(second)

    changes = [{"type": "Reconfigure", "config": {"licenses": {"a": n}}} for n in range(40)]
    cluster.client.send_all(changes)
    assert [each["version"] for each in cluster.json("config", "history")] == list(range(1, 46))
    title, change = cluster.run("config", "history", "-n1").stdout.splitlines()
    assert (title[:10], title[-9:], change) == (
        "version 45",
        "(running)",
        "    ~ licenses.a: 38 -> 39",
    )
    cluster.run("verify")


def test_anyone_may_look_but_only_an_administrator_may_roll_back(people):
    ann, bob = people
    access = f'[access]\nadministrators = ["{ann.name}"]\n'
    with public_directory() as directory, Cluster(directory) as cluster:
        cluster.work.chmod(0o755)
        cluster.up(config=access + FIRST)
        cluster.run("config", "apply", "/dev/stdin", input=access + SECOND)
        assert "limits.two" in cluster.run("config", "diff", user=bob).stdout
        assert "only an administrator" in cluster.fails("config", "rollback", user=bob)
        cluster.run("config", "rollback", user=ann)
        history = cluster.run("config", "history", user=bob).stdout
        assert f"by {ann.name}  rollback to 1 (running)" in history
