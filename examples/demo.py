"""Runs real jobs on a throwaway cluster, then wipes its views and gets them back from the log."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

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


def wipe_views(redis: servers.Server | None) -> None:
    if redis:
        print("\n$ redis-cli FLUSHALL")
        redis.as_admin().flushall()
    else:
        print("\n$ rm $ROTA_HOME/data/views.db")
        Path(os.environ["ROTA_HOME"], "data", "views.db").unlink()


def tour(store_options: list[str], redis: servers.Server | None) -> None:
    rota("up", "--detach", "--cpus", "2", *store_options)
    rota("submit", "-J", "hello", "--wrap", "echo hello from job $SLURM_JOB_ID")
    rota("submit", "-J", "sweep", "--array", "1-4", "--time", "1", "--wrap", "sleep 1")
    rota("submit", "-J", "report", "--dependency", "afterok:2", "--wrap", "cat slurm-1.out")
    rota("queue")
    rota("wait", "1", "2", "6")
    rota("logs", "6")
    rota("history", "1")
    before = rota("queue", "--all", "--json", shown=False)
    wipe_views(redis)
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
        store_options, redis = [], None
        if with_kafka:
            if not servers.docker_answers() and (missing := servers.missing_programs()):
                sys.exit(f"Start a Docker engine, or install {', '.join(missing)}.")
            print("Starting Kafka and Redis...", flush=True)
            kafka, redis = afterwards.enter_context(servers.servers(directory, for_tests=False))
            servers.grant_generated_acls(kafka)
            store_options = ["--kafka-config", str(kafka.client_file)]
            store_options += ["--redis-config", str(redis.client_file)]
        os.chdir(directory)
        afterwards.callback(rota, "down", "--cancel")
        tour(store_options, redis)


if __name__ == "__main__":
    main()
