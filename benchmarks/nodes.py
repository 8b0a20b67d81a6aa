"""What many agents cost an idle cluster, what containment costs a job, and how fast steps are."""

import argparse
import asyncio
import os
import statistics
import subprocess
import time
from pathlib import Path

import uvloop

from rota import sockets
from rota.engine.agent.membership import join
from rota.engine.agent.protocol import Join, Orders, Settings
from rota.engine.agent.routes import remote_routes
from rota.engine.streams import Relayed
from rota.events.model import Hardware
from rota.home import Home
from tests.cluster import ROTA, Cluster
from tests.users import public_directory

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
AT_ONCE = 32


def process_cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS_PER_S


def machine_cpu_s():
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / TICKS_PER_S


async def idle_agent(member):
    """An agent's two TLS links and their heartbeats, without a keeper."""
    routes, greeting = remote_routes(member), Join(member.node, Hardware(64, 2**18), "", "", [], [])

    async def follow(links, first, kind):
        async for link in links:
            if first:
                link.send(first)
            beats = asyncio.create_task(link.keep_beating(lambda: Settings().heartbeat_s))
            async for _ in link.receive(kind):
                pass
            beats.cancel()

    await asyncio.gather(
        follow(routes.controller, greeting, Orders), follow(routes.gateways[0], None, Relayed)
    )


async def many_agents(cluster, count, seconds):
    token, turns = cluster.token("--join"), asyncio.Semaphore(AT_ONCE)

    async def enrolled(name):
        (home := Home(str(cluster.work / name))).create()
        async with turns:
            return await join(home, name, [cluster.address], token)

    async def until_all_are_up():
        began = time.monotonic()
        while (await asyncio.to_thread(cluster.client.get, "/v1/status"))["nodes"]["up"] <= count:
            await asyncio.sleep(0.1)
        return time.monotonic() - began

    members = await asyncio.gather(*(enrolled(f"n{number}") for number in range(count)))
    agents = [asyncio.create_task(idle_agent(member)) for member in members]
    print(f"{count} agents connect in {await until_all_are_up():.1f} s")
    await asyncio.sleep(5)
    pids, seq = cluster.home.roles(), cluster.client.get("/v1/status")["seq"]
    before = {role: process_cpu_s(pids[role]) for role in ("controller", "gateway")}
    await asyncio.sleep(seconds)
    for role, cpu_s in before.items():
        print(f"idle {role}: {(process_cpu_s(pids[role]) - cpu_s) / seconds:.1%} of a core")
    assert cluster.client.get("/v1/status")["seq"] == seq, "an agent left"
    await asyncio.to_thread(cluster.kill, "controller")
    await asyncio.sleep(1)
    print(f"after a SIGKILL of the controller all are back in {1 + await until_all_are_up():.1f} s")
    for agent in agents:
        agent.cancel()


def containment(cluster, jobs):
    """CPU of the whole machine, so that nothing that a job causes is left out."""
    script = cluster.write("job.sh", "#!/bin/sh\ntrue\n")
    script.chmod(0o755)
    as_nobody = {"ROTA_ADDRESS": cluster.address, "ROTA_TOKEN": cluster.token("--user", "nobody")}

    def bare():
        for number in range(jobs):
            output = (
                os.POSIX_SPAWN_OPEN,
                1,
                f"{cluster.work}/bare{number}",
                os.O_WRONLY | os.O_CREAT,
                0o644,
            )
            os.waitpid(os.posix_spawn(script, [script], {}, file_actions=[output]), 0)

    def array(*options, env=None):
        return lambda: cluster.run(
            "submit", "--wait", f"--array=1-{jobs}", *options, script, env=env
        )

    print(f"containment: {cluster.json('nodes')[0]['containment']}")
    for name, work in (
        ("spawned without Rota", bare),
        ("through Rota, as root", array()),
        ("through Rota, as another user, with --mem", array("--mem=100M", env=as_nobody)),
    ):
        costs = []
        for _ in range(3):
            before = machine_cpu_s()
            work()
            costs.append((machine_cpu_s() - before) / jobs)
        print(f"{name}: {statistics.median(costs) * 1000:.2f} ms of CPU for each job")


def steps(cluster):
    member = cluster.join("far")
    job = cluster.submit("head -c 500M /dev/zero; sleep 600", "-N2", "--ntasks-per-node=2")

    def timed(label, command, repeats, machine=cluster):
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            environment = os.environ | {"ROTA_HOME": machine.home.path}
            subprocess.run(
                f"{command} >/dev/null </dev/null".replace("rota", ROTA),
                shell=True,
                check=True,
                env=environment,
            )
            times.append(time.perf_counter() - began)
        print(f"{label}: {statistics.median(times) * 1000:.0f} ms")

    cluster.await_start(job)
    timed("a step of four tasks on two nodes", f"rota run --jobid={job} true", 20)
    timed("the same from a joined node", f"rota run --jobid={job} true", 20, member)
    timed("rota run with a job of its own", "rota run true", 20)
    timed(
        "500 MiB from a task on a joined node",
        f"rota run --jobid={job} -n1 -wfar head -c 500M /dev/zero",
        3,
    )
    timed("rota logs of 500 MiB", f"rota logs {job}", 3)
    timed("rota queue from a joined node", "rota queue", 20, member)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--jobs", type=int, default=4000)
    parts = {
        "agents": lambda cluster: uvloop.run(many_agents(cluster, options.agents, options.seconds)),
        "containment": lambda cluster: containment(cluster, options.jobs),
        "steps": steps,
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    sockets.raise_file_limit()
    for name in options.only:
        with public_directory() as directory, Cluster(directory) as cluster:
            cluster.work.chmod(0o1777)
            parts[name](cluster.listen().up(cpus=64))


if __name__ == "__main__":
    main()
