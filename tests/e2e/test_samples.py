"""Job scripts from public repositories, on a cluster that is configured to fit them."""

import pytest

# Real sbatch (22.05) cannot parse these either.
MALFORMED = {
    "04": ":4: unrecognized option '--image'",
    "06": ":10: invalid --mem '16Go'",
    "07": ":11: unrecognized option '--image'",
    "08": ":6: unrecognized option '--q-backend'",
    "09": ":7: unrecognized option '--task-per-node'",
    "19": ":11: invalid directive 'email'",
}
FOR_ANOTHER_CLUSTER = {"02": "ub-hpc", "14": "wice"}
PARTITIONS = (
    "main defq standard standard-g gpu batch prod amd_gpu mv-ltm milanq ml cuda normal short norm"
)
SITE = """
[licenses]
SCRATCH = 1
perfreport = 56

[[nodes]]
names = "ALL"
cpus = 400
memory_mib = 1000000
gpus = "mi100:8"
features = ["gpu", "sandy_bridge"]
""" + "".join(
    f'[[{section}]]\nname = "{name}"\n'
    for section, names in (("partitions", PARTITIONS), ("qos", "normal debug gpu"))
    for name in names.split()
)


@pytest.fixture(scope="module")
def site(running, shared_data):
    running.run("config", "apply", running.write("site.toml", SITE))
    for name in ("gpu06", "lambda-hyperplane03", "spare1", "spare2"):
        running.add_node(name)
    for name, node in (("AI_workshop_Day2", "spare1"), ("hackathon", "spare2")):
        user = running.show(running.submit("true"))["user"]
        running.run(
            "reservation", "create", name, "--duration=60", "--nodes", node, "--users", user
        )
    for directory in ("jobout", "logs", "slurm-output"):
        (running.work / directory).mkdir()
    return running


@pytest.mark.parametrize("number", [f"{number:02}" for number in range(1, 31)])
def test_sample(site, shared_data, number):
    (path,) = (shared_data / "samples" / "sbatch").glob(f"{number}-*")
    if number in MALFORMED:
        assert f"{path}{MALFORMED[number]}" in site.fails("submit", path, status=255)
        return
    options = ["--output=here.out"] * (number == "29")  # It names a directory of its own site.
    if number in FOR_ANOTHER_CLUSTER:
        assert (
            f"--clusters: this is cluster {site.name}, not {FOR_ANOTHER_CLUSTER[number]}"
            in site.fails("submit", path)
        )
        options.append(f"--clusters={site.name}")
    job = site.run("submit", "--parsable", "--wait", *options, path).stdout.strip()
    assert site.show(job)["state"] == "COMPLETED"
