"""`rota simulate`."""

import gzip
from datetime import datetime

import pytest

from tests.cluster import Cluster

LONG = pytest.mark.long

# On 4 processors, the third job can pass the second, which waits for the first.
JOBS = [(0, 100, 3, 100), (1, 50, 4, 50), (2, 500, 1, 90), (3, -1, 1, 10), (3, 10, 5, 10)]
TRACE = "; MaxProcs: 4\n" + "".join(
    f"{n} {submit} -1 {ran} {cpus} -1 -1 {cpus} {asked} -1 1 7 1 -1 -1 -1 -1 -1\n"
    for n, (submit, ran, cpus, asked) in enumerate(JOBS, 1)
)


@pytest.fixture
def cli(tmp_path):
    return Cluster(tmp_path)


@pytest.mark.parametrize(
    ("trace", "policy", "jobs", "total_wait", "max_wait", "slowdown", "utilisation"),
    [
        ("KTH", "fifo", 28481, 10075905909, 946685, 6814.9733, 0.685240),
        ("KTH", "easy", 28481, 194655880, 262194, 92.6877, 0.685613),
        pytest.param("CTC", "fifo", 77199, 50608354046, 1730720, 3651.5662, 0.797227, marks=LONG),
        pytest.param("CTC", "easy", 77199, 1076386199, 303954, 48.8370, 0.835822, marks=LONG),
    ],
)
def test_real_traces_give_the_reference_totals(
    cli, shared_data, trace, policy, jobs, total_wait, max_wait, slowdown, utilisation
):
    (path,) = (shared_data / "traces").glob(f"{trace}*")
    found = cli.json("simulate", path, "--policy", policy)
    assert (found["jobs"], found["total_wait"], found["max_wait"]) == (jobs, total_wait, max_wait)
    assert (round(found["mean_bounded_slowdown"], 4), round(found["utilisation"], 6)) == (
        slowdown,
        utilisation,
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.swf", TRACE.encode()),
        ("t.swf.gz", gzip.compress(TRACE.encode())),
        (
            "t.swf",
            b"\xef\xbb\xbf" + TRACE.upper().replace("\n", "\r\n\r\n").replace(" ", "\t").encode(),
        ),
    ],
    ids=["plain", "gzip", "windows"],
)
def test_a_small_trace(cli, name, content):
    fifo, easy = (
        cli.json("simulate", cli.write(name, content), "--policy", each)
        for each in ("fifo", "easy")
    )
    assert (fifo["jobs"], fifo["dropped"], fifo["total_wait"], fifo["makespan"]) == (
        3,
        2,
        99 + 148,
        240,
    )
    assert (easy["total_wait"], easy["makespan"]) == (99, 150)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.swf", TRACE + "6 4 -1\n", "t.swf:7: expected 18 numbers"),
        ("t.swf", TRACE.replace("500", "nan"), "t.swf:4: column 4 (runtime) is 'nan'"),
        ("t.swf", TRACE.partition("\n")[2], "--cpus"),
        ("t.swf", "; MaxProcs: 4\n", "has no job"),
        ("t.gz", gzip.compress(TRACE.encode())[:-9], "cannot read t.gz"),
    ],
    ids=range(5),
)
def test_a_bad_trace(cli, name, content, message):
    assert message in cli.fails("simulate", cli.write(name, content).name)


def test_an_unknown_policy(cli):
    assert "did you mean easy" in cli.fails("simulate", cli.write("t", TRACE), "--policy", "eazy")


def trace_of(*jobs, start="2027-03-01T09:00Z"):
    """Each job is a submit time, a run time, a size and a queue."""
    start_s = int(datetime.fromisoformat(start).timestamp())
    return f"; MaxProcs: 4\n; UnixStartTime: {start_s}\n" + "".join(
        f"{n} {submit} -1 {ran} {cpus} -1 -1 {cpus} {ran} -1 1 7 3 -1 {queue} -1 -1 -1\n"
        for n, (submit, ran, cpus, queue) in enumerate(jobs, 1)
    )


def simulated(cli, config, trace, *options):
    return cli.json("simulate", cli.write("t", trace), "--config", cli.write("c", config), *options)


def test_limits_apply_and_a_job_that_they_would_never_let_run_is_refused(cli):
    config = '[[limits]]\nname = "x"\nprojects = ["group3"]\ncpus = 2'
    found = simulated(cli, config, trace_of((0, 100, 2, 1), (0, 100, 1, 1), (0, 100, 3, 1)))
    assert (found["jobs"], found["refused"], found["total_wait"]) == (2, 1, 100)


def test_the_calendar_applies_from_the_traces_own_date(cli):
    holidays = cli.write("holidays", "weekday 0800 1700\n61 Tuesday")
    config = f'[calendar]\nholidays_file = "{holidays}"\nmax_prime_s = 3600'
    waits = [
        simulated(cli, config, trace_of((0, 7200, 1, 1), start=f"2027-03-0{day}T09:00Z"))[
            "max_wait"
        ]
        for day in (1, 2)
    ]
    assert waits == [7 * 3600, 0]


SITE = """
nodes = [{names = "n[1-4]", cpus = 1}]
partitions = [{name = "low", oversubscribe = %d}, {name = "high", tier = 2}]
preemption = {by = "tier", mode = "%s", grace_s = 10}
topology = {plugin = "block"}
blocks = [{name = "a", nodes = "n[1-2]"}, {name = "b", nodes = "n[3-4]"}]
"""


@pytest.mark.parametrize(
    ("mode", "jobs", "total_wait"), [("suspend", 2, 100), ("requeue", 2, 170), ("cancel", 1, 10)]
)
def test_preemption_on_the_sites_own_nodes(cli, mode, jobs, total_wait):
    trace = trace_of((0, 1000, 4, 1), (50, 100, 2, 2))
    found = simulated(cli, SITE % (1, mode), trace, "--site", "--queue", "2=high")
    assert (found["preemptions"], found["jobs"], found["total_wait"]) == (1, jobs, total_wait)


def test_time_slices_and_blocks_on_the_sites_own_nodes(cli):
    sliced = simulated(cli, SITE % (2, "off"), trace_of((0, 60, 4, 1), (0, 60, 4, 1)), "--site")
    assert (sliced["total_wait"], sliced["makespan"]) == (30 + 60, 120)
    trace = trace_of((0, 100, 1, 1), (0, 10, 1, 1), (0, 100, 1, 1), (20, 10, 2, 1))
    assert simulated(cli, SITE % (1, "off"), trace, "--site")["total_wait"] == 80


def test_what_a_pool_cannot_simulate_is_said(cli):
    arguments = ("simulate", cli.write("t", TRACE), "--config", cli.write("c", SITE % (1, "off")))
    assert "--site takes them in" in cli.run(*arguments).stderr
    assert "did you mean high?" in cli.fails(*arguments, "--site", "--queue", "1=hihg")
    assert "describes no nodes" in cli.fails(*arguments[:3], cli.write("empty", ""), "--site")
