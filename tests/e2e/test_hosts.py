"""Three hosts in network namespaces, on Kafka and Redis, with two users and a cut cable."""

import os
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager

from tests.cluster import Cluster, eventually, is_alive
from tests.users import public_directory

HOSTS = ("h1", "h2", "h3")
# Set aside for tests of networks, and routed nowhere.
SUBNET = f"198.18.{os.getpid() % 250}"
CONFIG = """
[jobs]
kill_wait_s = 1
[scheduler]
node_timeout_s = 3
[[partitions]]
name = "main"
nodes = "h[1-3]"
"""
CUT = """table inet cut {
    chain in { type filter hook input priority 0; policy drop; }
    chain out { type filter hook output priority 0; policy drop; }
}"""


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


@contextmanager
def host(name, number, bridge, scratch):
    """Yields the words that run a command there. It has its own name, and its own scratch disk."""
    setup = f"hostname {name} && mount -t tmpfs -o mode=1777 scratch {scratch} && echo && exec cat"
    namespaces = ["--net", "--uts", "--mount"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", *namespaces, "sh", "-c", setup], **pipes) as holder:
        assert holder.stdout.readline()
        enter = ["nsenter", f"--target={holder.pid}", *namespaces, f"--wdns={scratch}"]
        ip(f"link add {bridge}{name} master {bridge} up type veth peer eth0 netns {holder.pid}")
        address = f"ip address add {SUBNET}.{number}/24 dev eth0 && ip link set eth0 up"
        subprocess.run([*enter, "sh", "-c", address], check=True)
        yield enter


@contextmanager
def lab(kafka, redis):
    bridge = f"rota{os.getpid()}"
    with public_directory() as directory, ExitStack() as stack:
        ip(f"link add {bridge} up type bridge")
        stack.callback(ip, f"link delete {bridge}")
        ip(f"address add {SUBNET}.1/24 dev {bridge}")
        (scratch := directory / "scratch").mkdir()
        entrances = [
            stack.enter_context(host(name, at, bridge, scratch)) for at, name in enumerate(HOSTS, 2)
        ]
        cluster = stack.enter_context(Cluster(directory, kafka, redis))
        cluster.work.chmod(0o1777)
        cluster.listen(f"{SUBNET}.1").up(config=CONFIG)
        token = cluster.token("--join")
        for name, enter in zip(HOSTS, entrances, strict=True):
            machine = cluster.machine(name)
            machine.prefix = enter
            machine.start("agent", "--join", cluster.address, "--token", token, "--cpus", 2)
        eventually(lambda: all(map(cluster.has_agent, HOSTS)))
        yield cluster


def test_a_node_is_cut_off_and_healed_and_each_job_ends_once(kafka, redis, people):
    ann, bob = people
    with lab(kafka, redis) as cluster:
        h1, h2, h3 = cluster.members.values()
        work = cluster.work
        hello = h2.run("run", "-N3", "--label", "sh", "-c", "echo $(hostname) $(id -un)", user=bob)
        assert sorted(hello.stdout.splitlines()) == [f"{n}: h{n + 1} {bob.name}" for n in range(3)]

        def task(name):
            started = f"echo $(hostname) $$ > {work}/{name}.$(hostname).${{SLURM_RESTART_COUNT:-0}}"
            waits = f"until [ -e {work}/go ]; do sleep 0.05; done"
            return f"{started}; {waits}; echo {name} on $(hostname)"

        wide = h1.submit(f"rota run sh -c '{task('wide')}'", "-N3", user=ann)
        steady = h1.submit(task("steady"), "-wh2", user=bob)
        fixed = h3.submit(task("fixed"), "-wh3", "--no-requeue", user=bob)
        eventually(lambda: len([each for each in work.glob("*.0") if each.read_text()]) == 5)
        stranded = [cluster.read(f"{name}.h3.0").split()[1] for name in ("wide", "fixed")]

        subprocess.run([*h3.prefix, "nft", "-f", "-"], input=CUT, text=True, check=True)
        assert cluster.wait(fixed)["state"] == "NODE_FAIL"
        eventually(lambda: cluster.show(wide)["state"] == "PENDING")
        assert cluster.node_states()["h3"] == "down"
        assert all(map(is_alive, stranded))
        assert h1.run("run", "-wh1", "hostname", user=ann).stdout == "h1\n"

        subprocess.run([*h3.prefix, "nft", "delete", "table", "inet", "cut"], check=True)
        eventually(lambda: len(list(work.glob("wide.*.1"))) == 3)
        assert not any(map(is_alive, stranded))
        cluster.write("go", "")
        ended = cluster.client.wait([wide, steady, fixed])
        assert [(job["state"], job["attempt"]) for job in ended] == [
            ("COMPLETED", 2),
            ("COMPLETED", 1),
            ("NODE_FAIL", 1),
        ]

        # The file lies on h1's own disk.
        assert not os.path.exists(ended[0]["stdout"])
        assert sorted(h3.run("logs", wide, user=ann).stdout.splitlines()) == [
            f"wide on {name}" for name in HOSTS
        ]
        assert "alone" in h3.fails("logs", wide, user=bob)

        events = cluster.json("events")
        ends = Counter(event["job_id"] for event in events if event["type"] == "JobCompleted")
        assert ends == dict.fromkeys(range(1, 6), 1)
        assert [(node["state"], node["used"]) for node in cluster.nodes().values()] == [
            ("idle", {})
        ] * 4
        for user in people:
            assert subprocess.run(["pgrep", "-u", user.name]).returncode == 1
        eventually(lambda: not list(work.parent.glob("h?/public/scripts/*/*")))
        cluster.run("verify")
