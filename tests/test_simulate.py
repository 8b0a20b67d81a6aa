"""`rota simulate`."""

import gzip

import pytest

from tests.cluster import Cluster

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
        ("CTC", "fifo", 77199, 50608354046, 1730720, 3651.5662, 0.797227),
        ("CTC", "easy", 77199, 1076386199, 303954, 48.8370, 0.835822),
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
