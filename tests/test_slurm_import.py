"""`rota config import`. Where the man pages are unclear, the values are those of Slurm 22.05."""

import json
import subprocess
import tomllib

import pytest

from rota.cli.config import checked
from rota.engine.syntax import hostlist
from rota.errors import RotaError
from rota.slurmconf import import_site
from tests.cluster import ROTA

BASE = """\
SelectType=select/cons_tres
NodeName=n[1-4] CPUs=4 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Takes the lines to add to a small site, and the other files."""
    monkeypatch.chdir(tmp_path)

    def convert(lines="", base=BASE, **files):
        files = {name.replace("_", "."): text for name, text in files.items()}
        for name, text in (files | {"slurm.conf": base + lines}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
        return import_site("slurm.conf")

    return convert


def tables(site):
    return tomllib.loads(site.toml)


def said(site):
    return "\n".join(
        f"{','.join(note.places)}: {note.kind}: {note.setting}: {note.reason}"
        for note in site.notes
    )


def nodes_of(config):
    return {host: each for each in config.nodes for host in hostlist.expand(each.names, "")}


# For each site: nodes, CPUs, GPUs, the default partition, and each partition's number of nodes.
SITES = {
    "jetstream": (2, 4, 0, "cloud", {"cloud": 2}),
    "medium": (
        217,
        89 * 32 + 128 * 40,
        20,
        "general-compute",
        {"general-compute": 215, "debug": 2},
    ),
    "rocks": (
        *(33, 16 * 8 + 16 * 64, 0, "debug"),
        {"CLUSTER": 32, "amd": 10, "intel": 5, "interlagos": 16, "debug": 16},
    ),
    "superpod": (
        *(98, 98 * 96, 0, "batch"),
        dict.fromkeys(("batch", "hp", "backfill", "ci-manual"), 92)
        | {"interactive": 2, "ci-nightly": 94, "admin": 98, "debug": 98},
    ),
    "tutorial": (4, 64, 0, "normal", {"normal": 4}),
    "ubuntu": (1, 80, 8, "debug", {"debug": 1}),
}


def test_real_sites(shared_data, tmp_path):
    found = {}
    for directory in (shared_data / "samples/slurm-conf").iterdir():
        (tmp_path / "rota.toml").write_text(import_site(str(directory / "slurm.conf")).toml)
        config = checked(str(tmp_path / "rota.toml")).config
        nodes = nodes_of(config)
        found[directory.name] = (
            len(nodes),
            sum(each.cpus or 0 for each in nodes.values()),
            sum(int(str(each.gpus or 0).split(":")[-1]) for each in nodes.values()),
            *(each.name for each in config.partitions if each.default),
            {
                each.name: len(nodes if each.nodes == "ALL" else hostlist.expand(each.nodes, ""))
                for each in config.partitions
            },
        )
    assert {name: found[name] for name in SITES} == SITES


def test_the_command_prints_toml_and_lists_the_rest_on_stderr(convert, tmp_path):
    site = convert("MailProg=/bin/\x1b[31mmail\nAccountingStoragePass=hunter2\nNewPass=hunter2")
    command = [ROTA, "config", "import", "slurm.conf"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == site.toml
    assert done.stderr.splitlines() == [
        r"slurm.conf:4: not carried over: MailProg=/bin/\x1b[31mmail: see [notifications]",
        "slurm.conf:6: not carried over: NewPass: Rota does not know this key",
        "not needed: AccountingStoragePass: the event log is Rota's record of jobs",
        "Imported 4 nodes and 1 partition.",
    ]
    answer = subprocess.run([*command, "--json"], capture_output=True, check=True).stdout
    assert json.loads(answer)["config"]["nodes"][0]["cpus"] == 4
    assert json.loads(answer)["notes"][0]["places"] == ["slurm.conf:4"]
    assert b"hunter2" not in answer


def test_a_site_that_fits_has_no_notes(convert):
    site = convert("JobRequeue=1\nMpiDefault=none\nOverTimeLimit=0\nEpilog=\n")
    assert site.notes == []
    assert tables(site)["nodes"] == [{"names": "n[1-4]", "cpus": 4, "memory_mib": 1000}]
    assert set(tables(site)["priority"].values()) == {0}


def test_the_way_that_a_file_is_written_changes_nothing(convert):
    untidy = (
        "\ufeff# Caf\udce9 \\\r\nselecttype = SELECT/cons_tres\r\n\r\n"
        "  NODENAME=default cpus=4 \\ # Goes on.\r\n\trealmemory=1\\\r\n000\r\n"
        'NodeName="n1, n2"#\r\nNodeName=n[3-4]\r\n'
        'partitionname=all Nodes="all"\xa0DEFAULT=true'
    )
    assert convert(base=untidy) == convert()


@pytest.mark.parametrize(
    ("keys", "cpus", "note"),
    [
        ("Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", 16, ""),
        ("CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", 8, ""),
        ("CPUs=7 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", 16, "so Slurm uses 16"),
        ("CPUs=12 CoresPerSocket=4", 12, ""),
        ("CPUs=10 CoresPerSocket=4", 4, "so Slurm uses 4"),
        ("Procs=48 CPUs=96", 96, "Procs=48: Slurm ignores it"),
        ("CPUs=8 CPUs=4", 4, "set again"),
        ("CPUs=010", 8, ""),
        ("Boards=2 Sockets=2 CoresPerSocket=4", 8, ""),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=4", 16, ""),
        ("CPUs=8 ThreadsPerCore=2 CoreSpecCount=1", 6, "taken off"),
        ("CPUs=8 ThreadsPerCore=2 CpuSpecList=0,2-3", 4, "taken off"),
        ("", None, "without CPUs"),
    ],
)
def test_cpus(convert, keys, cpus, note):
    site = convert(f"NodeName=x RealMemory=2k MemSpecLimit=48 {keys}")
    assert (site.config.nodes[1].cpus, site.config.nodes[1].memory_mib) == (cpus, 2000)
    assert note in said(site) if note else not site.notes


def test_defaults_add_up_and_apply_only_to_later_lines(convert):
    site = convert(
        """
        NodeName=DEFAULT CPUs=2 RealMemory=10 Weight=5 Feature=old
        NodeName=a1 Features=ib,ssd
        NodeName=DEFAULT CPUs=8 Feature=""
        NodeName=b1,n1
        NodeName=b2
        PartitionName=DEFAULT MaxTime=1-12 State=DOWN
        PartitionName=p Nodes=a1 Default=YES
        PartitionName=p Nodes=b1 Hidden=YES
        """
    )
    assert tables(site)["nodes"][1:] == [
        {"names": "a1", "cpus": 2, "memory_mib": 10, "features": ["ib", "ssd"], "weight": 5},
        {"names": "b[1-2]", "cpus": 8, "memory_mib": 10, "weight": 5},
    ]
    assert tables(site)["partitions"] == [
        {"name": "all", "nodes": "ALL"},
        {"name": "p", "nodes": "a1", "default": True, "state": "down", "max_time_s": 129_600},
    ]
    assert [note.setting for note in site.notes] == ["NodeName=b1,n1", "PartitionName=p"]


def test_node_sets_and_closed_nodes(convert):
    site = convert(
        """
        NodeSet=fast Feature=ib Nodes=n1
        NodeName=f[08-10] CPUs=1 RealMemory=1 Feature=ib State=DRAIN Reason="it's \\#3"
        DownNodes=n[2-3] Reason=power
        PartitionName=p Nodes=fast,n2,ghost
        """
    )
    assert site.config.partitions[1].nodes == "f[08-10],ghost,n[1-2]"
    assert "no NodeName line defines ghost" in said(site)
    assert """rota node drain 'f[08-10]' --reason 'it'"'"'s #3'""" in said(site)
    assert "rota node down 'n[2-3]' --reason power" in said(site)


@pytest.mark.parametrize(
    ("gres", "gres_conf", "gpus", "resources", "note"),
    [
        ("gpu", "", 1, {}, ""),
        ("gpu:2080:2(S:0-1),fpga:2K", "", "2080:2", {"fpga": 2048}, ""),
        ("gpu:1g.10gb+me:2", "", "1g.10gb_me:2", {}, "is named 1g.10gb_me"),
        ("gpu:4", "Name=gpu Type=a100 File=/dev/nvidia[0-3]", "a100:4", {}, ""),
        (
            "gpu:a:2,gpu:b:1",
            "NodeName=x Name=gpu Type=A File=/dev/nvidia[1-2]\n"
            "NodeName=x Name=gpu Type=b File=/dev/nvidia0",
            *("b:1,a:2", {}, ""),
        ),
        (
            "gpu:a:2,gpu:b:1",
            "Name=gpu Type=a File=/dev/nvidia0,/dev/nvidia2\nName=gpu Type=b File=/dev/nvidia1",
            *(3, {}, "no type in Rota"),
        ),
        ("gpu:3", "Name=gpu File=/dev/nvidia[0,2-3]", 3, {}, "where gres.conf has 0, 2, 3"),
        ("gpu:4", "Name=gpu File=/dev/nvidia[0-1]", 4, {}, "gres.conf lists 2"),
        ("gpu:1", "NodeName=n1 Name=gpu Count=2", 1, {}, "gres.conf:1: not carried over"),
        ("gpu:1,mps:100", "AutoDetect=nvml\nName=mps Count=100", 1, {}, "mps:100: Rota gives"),
        ("bw:lustre:4M,bw:nfs:1", "", None, {"bw": 4 * 2**20 + 1}, "only GPUs have types"),
        ("bw:4G", "", None, {}, "use a larger unit"),
        ("ssd:no_consume:1", "", None, {}, "make it a feature"),
    ],
)
def test_gres(convert, gres, gres_conf, gpus, resources, note):
    site = convert(f"NodeName=x CPUs=1 RealMemory=1 Gres={gres}", gres_conf=gres_conf)
    assert (site.config.nodes[1].gpus, site.config.nodes[1].resources) == (gpus, resources)
    assert note in said(site) if note else not site.notes


def test_nodes_of_one_line_may_differ_in_gres_conf(convert):
    lines = "NodeName=g[1,3] Name=gpu Type=a Count=2\nNodeName=g2 Name=gpu Type=b Count=2"
    nodes = convert("NodeName=g[1-3] Gres=gpu:2", gres_conf=lines).config.nodes[1:]
    assert [(each.names, each.gpus) for each in nodes] == [("g[1,3]", "a:2"), ("g2", "b:2")]


@pytest.mark.parametrize(
    ("keys", "expected", "note"),
    [
        ("Nodes= MaxTime=1:01", {"max_time_s": 120}, ""),
        ("MaxTime=infinite DefaultTime=NONE MaxNodes=UNLIMITED MinNodes=1", {}, ""),
        ("MaxTime=50 DefaultTime=100", {"max_time_s": 3000}, "above MaxTime"),
        ("MinNodes=2 MaxNodes=1k", {"min_nodes": 2, "max_nodes": 1024}, ""),
        ("PriorityTier=3 PriorityJobFactor=0", {"tier": 3, "priority": 0}, ""),
        ("Priority=10 PriorityTier=3", {"tier": 10, "priority": 10}, "Slurm ignores it"),
        ("AllowAccounts=A,b DenyAccounts=c", {"accounts": ["a", "b"]}, "Slurm ignores it"),
        ("AllowAccounts=ALL DenyAccounts=c", {"accounts": ["~c"]}, "anyone may name"),
        ("AllowQos=high", {"qos": ["high"]}, "need --qos"),
        ("DenyQos=low", {"qos": ["~low"]}, "Slurm's database"),
        ("RootOnly=YES", {"users": ["root"]}, "root's own"),
        ("DisableRootJobs=YES AllowGroups=all", {"users": ["~root"]}, ""),
        ("OverSubscribe=EXCLUSIVE", {"exclusive": True}, ""),
        ("Shared=FORCE:2", {}, "never run on one CPU at once"),
        ("OverSubscribe=FORCE PreemptMode=GANG", {"oversubscribe": 4}, ""),
        ("DefMemPerCPU=10", {"default_memory_per_cpu_mib": 10}, ""),
        ("DefMemPerCPU=10 DefMemPerNode=5", {}, "DefMemPerNode=5"),
        ("GraceTime=60", {}, "only with preempt/partition_prio"),
        ("MaxTme=5", {}, "did you mean MaxTime?"),
        ("KillWait=5", {}, "does not belong"),
    ],
)
def test_partitions(convert, keys, expected, note):
    site = convert(f"PartitionName=p {keys}")
    assert tables(site)["partitions"][1] == {"name": "p", "nodes": ""} | expected
    assert note in said(site) if note else not site.notes


def test_a_partition_for_a_unix_group_is_not_opened_to_all(convert):
    site = convert("PartitionName=p AllowGroups=root,no-such-group MaxCPUsPerNode=2")
    assert site.config.partitions[1].users == ("unix-root", "unix-no-such-group", "root")
    assert "root" in site.config.groups["unix-root"]
    assert site.config.groups["unix-no-such-group"] == ()
    assert tables(site)["limits"] == [
        {"name": "p-cpus-per-node", "partitions": ["p"], "per_host": ["all"], "cpus": 2}
    ]


def test_scheduling(convert):
    site = convert(
        """
        SchedulerType=sched/builtin
        SchedulerParameters=sched_interval=5,KILL_INVALID_DEPEND,bf_continue,bf_window=60
        PriorityType=priority/multifactor
        PriorityWeightPartition=500
        PriorityDecayHalfLife=60-0
        PriorityMaxAge=90
        Licenses=matlab:4,ansys;matlab:1
        SlurmdTimeout=0
        MaxArraySize=101
        PreemptType=preempt/partition_prio
        PreemptMode=suspend,GANG
        PreemptExemptTime=1:30
        SchedulerTimeSlice=10
        PartitionName=low OverSubscribe=FORCE:2 PreemptMode=CANCEL GraceTime=20
        PartitionName=safe OverSubscribe=FORCE:2 PreemptMode=OFF
        """
    )
    found = tables(site)
    assert found["scheduler"] == {
        "policy": "fifo",
        "interval_s": 5,
        "node_timeout_s": 10**9,
        "time_slice_s": 10,
    }
    assert found["jobs"] == {"max_array_size": 101, "kill_on_invalid_dependency": True}
    assert {key: value for key, value in found["priority"].items() if value} == {
        "partition": 500,
        "max_age_s": 5400,
        "half_life_days": 30,
    }
    assert found["licenses"] == {"matlab": 5, "ansys": 1}
    assert found["preemption"] == {"by": "tier", "mode": "suspend", "exempt_s": 90}
    assert [(p.oversubscribe, p.preempt_mode, p.grace_s) for p in site.config.partitions[1:]] == [
        (2, "cancel", 20),
        (1, "off", None),
    ]
    assert [note.setting for note in site.notes] == [
        "PriorityDecayHalfLife=60-0",
        "PreemptExemptTime=1:30",
        "SchedulerParameters=bf_continue",
        "SchedulerParameters=bf_window=60",
        "OverSubscribe=FORCE:2",
    ]


def test_settings_that_slurm_ignores_are_not_switched_on(convert):
    site = convert(
        "PriorityType=priority/basic\nPriorityWeightAge=5\nHealthCheckProgram=/x\nPreemptMode=CANCEL",
        topology_conf="SwitchName=s Nodes=n[1-4]",
    )
    assert site.toml == convert(topology_conf="").toml
    assert [note.kind for note in site.notes] == ["not carried over"] * 4


def test_whole_nodes_and_scripts(convert):
    site = convert(
        'SelectType=select/linear\nProlog="/opt/my site/$pro"\nPrologFlags=Alloc\n'
        "PrologEpilogTimeout=9\nRebootProgram=/sbin/reboot\nResumeTimeout=99\n"
        "HealthCheckProgram=/nhc\nHealthCheckInterval=60"
    )
    assert site.config.partitions[0].exclusive
    assert tables(site)["scripts"] == {
        "prolog": "'/opt/my site/$pro'",
        "timeout_s": 9,
        "reboot": "/sbin/reboot",
        "reboot_timeout_s": 99,
    }
    assert tables(site)["health"] == {"check": "/nhc", "interval_s": 60}
    assert "Slurm ignores its exit status" in said(site)


def test_a_pattern_of_epilogs_runs_from_z_to_a_until_one_fails(convert, tmp_path):
    (directory := tmp_path / "my $epilog.d").mkdir()
    command = ["/bin/sh", "-c", convert(f'Epilog="{directory}/*"').config.scripts.epilog]
    assert subprocess.run(command).returncode == 0
    for name, status in (("a", 0), ("b", 3), ("c", 0)):
        (directory / name).write_text(f"#!/bin/sh\necho {name}; exit {status}\n")
        (directory / name).chmod(0o755)
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("c\nb\n", 3)


def test_a_tree_and_blocks(convert):
    site = convert(
        "TopologyPlugin=topology/tree\nTopologyParam=SwitchAsNodeRank",
        topology_conf="switchname=s1 Nodes=n[1-2] LinkSpeed=9\nSwitchName=s2 Nodes=n3,n4\n"
        "SwitchName=top Switches=s[1-2]",
    )
    assert tables(site)["topology"] == {"plugin": "tree", "rank_nodes": True}
    assert tables(site)["switches"] == [
        {"name": "s1", "nodes": "n[1-2]"},
        {"name": "s2", "nodes": "n[3-4]"},
        {"name": "top", "switches": "s[1-2]"},
    ]
    site = convert(
        "TopologyPlugin=topology/block",
        topology_conf="BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockSizes=2,4",
    )
    assert tables(site)["topology"] == {"plugin": "block", "block_sizes": [2, 4]}
    assert [each.nodes for each in site.config.blocks] == ["n[1-2]", "n[3-4]"]
    assert not site.notes


def test_includes(convert):
    site = convert(
        'ClusterName=Lab\ninclude %c.conf\nInclude "/no/such/place/parts/*.conf"\nInclude no/*',
        **{
            "lab_conf": "Include parts/more",
            "parts/more": "KillWait=7",
            "parts/2_conf": "PartitionName=two",
            "parts/1_conf": "PartitionName=one",
        },
    )
    assert [each.name for each in site.config.partitions] == ["all", "one", "two"]
    assert site.config.jobs.kill_wait_s == 7
    assert "parts/1.conf was read in its place" in said(site)
    assert "slurm.conf:7: not carried over: Include no/*: no file matches" in said(site)


@pytest.mark.parametrize(
    ("lines", "files", "message"),
    [
        ("Include gone.conf", {}, "slurm.conf:4: Include gone.conf: there is no such file"),
        ("Include %c", {}, "slurm.conf:4: .*needs a ClusterName"),
        ("Include a", {"a": "\nInclude slurm.conf"}, "a:2: .*would include itself"),
        ("Include 0", {str(n): f"Include {n + 1}" for n in range(20)}, "15:1: .*16 deep"),
        (
            "Include 0",
            {str(n): f"Include {n + 1}\n" * 9 * (n < 9) for n in range(10)},
            "2000 files",
        ),
        (
            "NodeName=x \\\n Reason=bad disk",
            {},
            "slurm.conf:4: expected Key=Value at 'disk'; quote",
        ),
        ('NodeName=x Reason="bad disk', {}, "slurm.conf:4: .*close the quotes"),
        ("NodeName=x RealMemory=64G", {}, "slurm.conf:4: RealMemory=64G: expected a whole number"),
        ("NodeName=x[1-", {}, "slurm.conf:4: .*invalid host list"),
        ("NodeName=x[1-999999]", {}, "slurm.conf:4: .*200000 hosts"),
        ("NodeName=x Gres=gpu:2000", {}, "slurm.conf:4: .*1024 GPUs"),
        ("NodeName=x NodeName=y", {}, "slurm.conf:4: .*one NodeName"),
        ("PartitionName=p MaxTime=1h", {}, "slurm.conf:4: MaxTime=1h: expected MINUTES"),
        ("PartitionName=p Default=maybe", {}, "slurm.conf:4: .*YES or NO"),
        ("\0", {}, "slurm.conf is not UTF-8 text"),
        ("", {"gres_conf": "\nFile=/dev/nvidia0"}, "gres.conf:2: .*needs a Name"),
        (
            "TopologyPlugin=topology/tree",
            {"topology_conf": "SwitchName=s1 Nodes=n1\nSwitchName=top Switches=s[1-2]"},
            "topology.conf:2: SwitchName=top: there is no switch 's2'",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_errors(convert, lines, files, message):
    with pytest.raises(RotaError, match=message):
        convert(lines, **files)


def test_another_kind_of_file_is_refused(convert):
    with pytest.raises(RotaError, match=r"is it a slurm\.conf"):
        convert(base="DbdHost=localhost")
