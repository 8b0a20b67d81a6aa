"""The options of sbatch, srun and salloc: how each is written, and which fields it sets."""

import re
from collections.abc import Callable

from rota.units import parse_count, parse_duration_s, parse_mib, parse_signal, parse_time_us

Fields = dict[str, object]
"""By dotted path in the job's spec. Names that start with `_` are for the command itself."""


class Option:
    def __init__(
        self, name: str, short: str, value: str, read: Callable[[str], Fields] | None
    ) -> None:
        self.name, self.short = name, short
        self.value = value
        """For the help. Empty for a flag, and in brackets if it is optional."""
        self.needs_value = bool(value) and not value.startswith("[=")
        self.read = read
        """None for an option that sbatch has and Rota does not."""


def _to(field: str, parse: Callable[[str], object] = str) -> Callable[[str], Fields]:
    return lambda text: {field: parse(text)}


def _set(field: str, value: object = True) -> Callable[[str], Fields]:
    return lambda text: {field: value}


def _one_of(field: str, **choices: object) -> Callable[[str], Fields]:
    def read(text: str) -> Fields:
        if text.lower() not in choices:
            raise ValueError(f"expected {' or '.join(choices)}")
        return {field: choices[text.lower()]}

    return read


def _names(text: str) -> list[str]:
    names = text.split(",") if text else []
    if len(names) > 16 or not all(
        re.fullmatch(r"[A-Za-z0-9_][\w.@$-]{0,127}", name) for name in names
    ):
        raise ValueError("expected up to 16 names, with commas between them")
    return names


def _nodes(text: str) -> Fields:
    least, _, most = text.partition("-")
    return {"demand.min_nodes": parse_count(least), "demand.max_nodes": parse_count(most or least)}


def _array(text: str) -> Fields:
    indices, has_throttle, throttle = text.partition("%")
    if not indices:
        raise ValueError("expected indices such as 0-9, 1,3,8 or 0-15:4%2")
    most = parse_count(throttle) if has_throttle and throttle != "0" else None
    return {"array": indices.strip("[]"), "throttle": most}


def _nice(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,9}|", text):
        raise ValueError("expected a whole number")
    return int(text or 100)


def _retries(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}|1000", text):
        raise ValueError("expected a whole number from 0 to 1000")
    return int(text)


def _seconds(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,5}) ?([smh]?)", text.lower())
    if not match:
        raise ValueError("expected whole seconds, or a number with s, m or h")
    return int(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def _exclusive(text: str) -> Fields:
    if text:
        raise ValueError("Rota has only plain --exclusive")
    return {"demand.exclusive": True}


def _signal(text: str) -> Fields:
    match = re.fullmatch(r"(B:)?([A-Z0-9]+)(?:@([0-9]{1,5}))?", text.upper())
    if not match:
        raise ValueError("expected [B:]SIGNAL[@SECONDS]")
    return {
        "warn_signal": parse_signal(match[2]),
        "warn_steps": not match[1],
        "warn_before_s": int(match[3] or 60),
    }


def _switches(text: str) -> Fields:
    count, has_wait, wait = text.partition("@")
    wait_s = parse_duration_s(wait) if has_wait else None
    if wait_s == 0 and not wait[:1].isdigit():  # Unlimited, so as long as the site allows.
        wait_s = None
    return {"demand.switches": parse_count(count), "demand.switch_wait_s": wait_s}


def _kill_on_bad_exit(text: str) -> Fields:
    if text not in ("", "0", "1"):
        raise ValueError("expected 0 or 1")
    return {"_kill_on_bad_exit": text != "0"}


def _nodefile(path: str) -> Fields:
    with open(path, encoding="utf-8-sig") as file:
        return {"demand.nodelist": ",".join(file.read(2**20).split())}


_ACTED_ON = (
    Option("job-name", "J", "NAME", _to("name")),
    Option("chdir", "D", "DIR", _to("directory")),
    Option("output", "o", "PATTERN", _to("stdout")),
    Option("error", "e", "PATTERN", _to("stderr")),
    Option("input", "i", "PATTERN", _to("stdin")),
    Option("open-mode", "", "append|truncate", _one_of("append", append=True, truncate=False)),
    Option("export", "", "ALL|NONE|[ALL,]A,B=v", _to("_export")),
    Option("wrap", "", "COMMAND", _to("_wrap")),
    Option("array", "a", "INDICES[%MOST]", _array),
    Option("time", "t", "LIMIT", _to("time_limit_s", parse_duration_s)),
    Option("time-min", "", "LIMIT", _to("time_min_s", lambda text: parse_duration_s(text) or None)),
    Option("begin", "b", "TIME", _to("begin_us", parse_time_us)),
    Option("deadline", "", "TIME", _to("deadline_us", parse_time_us)),
    Option("signal", "", "[B:]SIGNAL[@SECONDS]", _signal),
    Option("dependency", "d", "TERMS", _to("dependency")),
    Option(
        "kill-on-invalid-dep",
        "",
        "yes|no",
        _one_of("kill_on_invalid_dependency", yes=True, no=False),
    ),
    Option("hold", "H", "", _set("hold")),
    Option("requeue", "", "", _set("requeue")),
    Option("no-requeue", "", "", _set("requeue", False)),
    Option("nice", "", "[=POINTS]", _to("nice", _nice)),
    Option("partition", "p", "NAMES", _to("partitions", _names)),
    Option("qos", "q", "NAMES", _to("qos", _names)),
    Option("reservation", "", "NAMES", _to("reservations", _names)),
    Option("account", "A", "NAME", _to("account")),
    Option("clusters", "M", "NAMES", _to("clusters", _names)),
    Option("nodes", "N", "MIN[-MAX]", _nodes),
    Option("ntasks", "n", "N", _to("demand.tasks", parse_count)),
    Option("ntasks-per-node", "", "N", _to("demand.tasks_per_node", parse_count)),
    Option("ntasks-per-gpu", "", "N", _to("demand.tasks_per_gpu", parse_count)),
    Option("cpus-per-task", "c", "N", _to("demand.cpus_per_task", parse_count)),
    Option("cpus-per-gpu", "", "N", _to("demand.cpus_per_gpu", parse_count)),
    Option("mincpus", "", "N", _to("demand.min_cpus_per_node", parse_count)),
    Option("mem", "", "SIZE", _to("demand.memory_per_node_mib", parse_mib)),
    Option("mem-per-cpu", "", "SIZE", _to("demand.memory_per_cpu_mib", parse_mib)),
    Option("mem-per-gpu", "", "SIZE", _to("demand.memory_per_gpu_mib", parse_mib)),
    Option("gpus", "G", "[TYPE:]N", _to("demand.gpus")),
    Option("gpus-per-node", "", "[TYPE:]N", _to("demand.gpus_per_node")),
    Option("gpus-per-task", "", "[TYPE:]N", _to("demand.gpus_per_task")),
    Option(
        "gres",
        "",
        "NAME[:TYPE][:N],...",
        _to("demand.gres", lambda text: text * (text.lower() != "none")),
    ),
    Option("licenses", "L", "NAME[:N],...", _to("demand.licenses")),
    Option("exclusive", "", "[=MODE]", _exclusive),
    Option("reboot", "", "", _set("demand.reboot")),
    Option("constraint", "C", "FEATURES", _to("demand.constraint")),
    Option("prefer", "", "FEATURES", _to("demand.prefer")),
    Option("nodelist", "w", "HOSTS", _to("demand.nodelist")),
    Option("nodefile", "F", "FILE", _nodefile),
    Option("exclude", "x", "HOSTS", _to("demand.exclude")),
    Option("switches", "", "N[@WAIT]", _switches),
    Option("segment", "", "NODES", _to("demand.segment", parse_count)),
    Option("comment", "", "TEXT", _to("comment")),
    Option("wckey", "", "TEXT", _to("wckey")),
    Option("mail-type", "", "TYPES", _to("mail_type")),
    Option("mail-user", "", "ADDRESS", _to("mail_user")),
    Option("ignore-pbs", "", "", _set("_ignore_pbs")),
    Option("parsable", "", "", _set("_parsable")),
    Option("quiet", "Q", "", _set("_quiet")),
    Option("test-only", "", "", _set("_test_only")),
    Option("wait", "W", "", _set("_wait")),
    Option("help", "h", "", _set("_help")),
)

# Rota's own. They are never abbreviated, so that they make no prefix of sbatch's ambiguous.
OWN_OPTIONS = {
    "json": Option("json", "", "", _set("_json")),
    "request-id": Option("request-id", "", "ID", _to("_request_id")),
    "retries": Option("retries", "", "N", _to("retries", _retries)),
    "retry-delay": Option("retry-delay", "", "SECONDS", _to("retry_delay_s", _seconds)),
    "webhook": Option("webhook", "", "URL", _to("webhook")),
    "throttle": Option(
        "throttle",
        "",
        "N",
        _to("throttle", lambda text: None if text == "0" else parse_count(text)),
    ),
}

# NAME[/SHORT], then = if it takes a value, or ? if it may.
_NOT_SUPPORTED = """
    acctg-freq= batch= bb= bbf= cluster-constraint= container= contiguous core-spec/S=
    cores-per-socket= cpu-freq= delay-boot= distribution/m= export-file= extra= extra-node-info/B=
    get-user-env? gid= gpu-bind= gpu-freq= gpus-per-socket= gres-flags= hint= mcs-label= mem-bind=
    network= no-kill/k? ntasks-per-core= ntasks-per-socket= overcommit/O oversubscribe/s power=
    priority= profile= propagate? sockets-per-node= spread-job
    thread-spec= threads-per-core= tmp= tres-bind= tres-per-task= uid= usage use-min-nodes verbose/v
    version/V wait-all-nodes=
"""


def _not_supported(word: str) -> Option:
    name, _, short = word.rstrip("=?").partition("/")
    return Option(name, short, {"=": "VALUE", "?": "[=VALUE]"}.get(word[-1], ""), None)


OPTIONS = {each.name: each for each in (*_ACTED_ON, *map(_not_supported, _NOT_SUPPORTED.split()))}
OPTIONS |= {"cluster": OPTIONS["clusters"], "tasks-per-node": OPTIONS["ntasks-per-node"]}


class Table:
    """The options of one command."""

    def __init__(self, options: dict[str, Option], own: dict[str, Option]) -> None:
        self.options, self.own = options, own
        self.by_short = {each.short: each for each in options.values() if each.short}


def _derived(without: str, unsupported: str, *more: Option) -> Table:
    kept = {name: each for name, each in OPTIONS.items() if name not in without.split()}
    added = (*more, *map(_not_supported, unsupported.split()))
    return Table(kept | {each.name: each for each in added}, {})


_BATCH_ONLY = """
    array wrap requeue no-requeue kill-on-invalid-dep ignore-pbs parsable test-only wait batch
"""
SBATCH = Table(OPTIONS, OWN_OPTIONS)
SALLOC = _derived(
    f"{_BATCH_ONLY} output error input open-mode export",
    "bell immediate/I? kill-command/K? no-bell no-shell x11?",
)
SRUN = _derived(
    _BATCH_ONLY,
    """
    bcast? compress? cpu-bind= disable-status/X epilog= immediate/I? multi-prog preserve-env/E
    prolog= quit-on-interrupt relative/r= task-epilog= task-prolog= test-only threads/T= wait/W=
    x11?
    """,
    Option("jobid", "", "JOB", _to("_job")),
    Option("label", "l", "", _set("_label")),
    Option("unbuffered", "u", "", _set("_unbuffered")),
    Option("pty", "", "", _set("_pty")),
    Option("exact", "", "", _set("_exact")),
    Option("mpi", "", "none", _one_of("_mpi", none=True)),
    Option("overlap", "", "", _set("_overlap")),
    Option("kill-on-bad-exit", "K", "[=0|1]", _kill_on_bad_exit),
)

_SET_BY_VARIABLES = """
    account clusters constraint cpus-per-gpu error exclusive export gpus gpus-per-node gpus-per-task
    gres ignore-pbs input job-name mem-per-cpu mem-per-gpu no-requeue open-mode output partition qos
    requeue reservation signal wait wckey
"""
VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _SET_BY_VARIABLES.split()}
VARIABLES |= {"SBATCH_ARRAY_INX": "array", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_TIMELIMIT": "time"}

# Giving one of these replaces the others from a weaker source. Giving two in one is an error.
ALTERNATIVES = (
    ("demand.memory_per_node_mib", "demand.memory_per_cpu_mib", "demand.memory_per_gpu_mib"),
    ("demand.cpus_per_task", "demand.cpus_per_gpu"),
)
