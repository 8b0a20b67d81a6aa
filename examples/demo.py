"""Runs real jobs on a throwaway cluster, then wipes its views and gets them back from the log."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import redis

from tests import servers

ROTA = Path(sys.executable).with_name("rota")


def rota(*arguments: str, shown: bool = True) -> str:
    if shown:
        print(f"\n$ rota {shlex.join(arguments)}", flush=True)
    output = subprocess.run(
        [ROTA, *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    print(output if shown else "", end="", flush=True)
    return output


def wipe_views() -> None:
    if url := os.environ.get("ROTA_REDIS_URL"):
        print("\n$ redis-cli FLUSHALL")
        redis.Redis.from_url(url).flushall()
    else:
        print("\n$ rm $ROTA_HOME/data/views.db")
        Path(os.environ["ROTA_HOME"], "data", "views.db").unlink()


def tour(store_options: list[str]) -> None:
    rota("up", "--detach", "--cpus", "2", *store_options)
    rota("submit", "-J", "hello", "--wrap", "echo hello from job $SLURM_JOB_ID")
    rota("submit", "-J", "sweep", "--array", "1-4", "--time", "1", "--wrap", "sleep 1")
    rota("submit", "-J", "report", "--dependency", "afterok:2", "--wrap", "cat slurm-1.out")
    rota("queue")
    rota("wait", "1", "2", "6")
    rota("logs", "6")
    rota("history", "1")
    before = rota("queue", "--all", "--json", shown=False)
    wipe_views()
    rota("rebuild")
    rota("queue", "--all")
    if rota("queue", "--all", "--json", shown=False) != before:
        sys.exit("The rebuilt views differ from the old ones.")
    print("\nThe rebuilt views equal the old ones.")
    rota("verify")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", action="store_true", help="on a throwaway Kafka and Redis")
    with_kafka = parser.parse_args().kafka
    with ExitStack() as afterwards:
        directory = Path(afterwards.enter_context(tempfile.TemporaryDirectory(prefix="rota-demo-")))
        os.environ["ROTA_HOME"] = str(directory / "home")
        os.environ.pop("ROTA_REDIS_URL", None)
        store_options = []
        if with_kafka:
            if not servers.docker_answers() and (missing := servers.missing_programs()):
                sys.exit(f"Start a Docker engine, or install {', '.join(missing)}.")
            print("Starting Kafka and Redis...", flush=True)
            kafka, views = afterwards.enter_context(servers.servers(directory))
            os.environ["ROTA_REDIS_URL"] = views.address
            store_options = ["--kafka", kafka.address]
        os.chdir(directory)
        afterwards.callback(rota, "down", "--cancel")
        tour(store_options)


if __name__ == "__main__":
    main()
