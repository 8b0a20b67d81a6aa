"""Looks up the targets of a dependency, and refuses cycles."""

from collections import defaultdict, deque
from collections.abc import Iterable

from rota.engine.syntax import unknown
from rota.engine.syntax.dependency import Written, parse_dependency
from rota.errors import Refusal
from rota.events.model import Condition, JobSpec
from rota.projections.arrays import MAX_RUNS, parse_indices
from rota.projections.state import Job, State

# A Slurm federation puts the cluster's number above this many bits of a job id.
_LOCAL_ID_BITS = 26


def resolve_conditions(state: State, user: str, spec: JobSpec) -> tuple[Condition, ...]:
    terms = (_resolve(state, user, written) for written in parse_dependency(spec.dependency))
    conditions = tuple({each.text: each for each in terms}.values())
    if spec.array:
        _check_pairing(state, spec.array, conditions)
    return conditions


def _check_pairing(state: State, array: str, conditions: Iterable[Condition]) -> None:
    """The tasks that `aftercorr` pairs up are kept as ranges, so they must not be scattered."""
    runs_left = MAX_RUNS
    for each in conditions:
        theirs = state.locate(each.job_id)[1]
        if each.kind == "aftercorr" and each.task is None and theirs:
            try:
                paired = parse_indices(array).positions_of(parse_indices(theirs).spans, runs_left)
            except Refusal as error:
                problem = f"aftercorr may pair up {MAX_RUNS} separate runs of tasks"
                raise Refusal(f"{problem}; give the arrays the same step", "dependency") from error
            runs_left -= len(paired) // 2


def _resolve(state: State, user: str, written: Written) -> Condition:
    kind, target, index, delay_minutes, signal, source = written
    if kind == "signal":
        return Condition(str(written), kind, source=source or user, subject=signal)
    written = written._replace(source="")
    if source in state.remotes or source not in ("", state.cluster.name):
        if source not in state.remotes:
            raise unknown("remote cluster", source, state.remotes, "dependency")
        if kind == "aftercorr" or delay_minutes:
            raise Refusal("aftercorr and delays work only within a cluster", "dependency")
        return Condition(f"{written}@{source}", kind, source=source, subject=str(written))
    if kind == "singleton":
        return Condition(kind, kind)
    if target in state.workflows:
        advice = "let its last job run `rota notify NAME`, and depend on signal:NAME"
        raise Refusal(f"{target} is a workflow, not a job; {advice}", "dependency")
    if not state.was_a_job(target):
        cluster, local_id = divmod(target, 1 << _LOCAL_ID_BITS)
        federated = f" (in a Slurm federation it is job {local_id} of cluster {cluster})"
        problem = f"there is no job {target} to depend on"
        raise Refusal(problem + federated * (0 < cluster < 64), "dependency")
    job_id, array = state.locate(target)
    task = None if job_id == target else target - job_id - 1
    if index is not None:
        positions = parse_indices(array).positions_of([range(index, index + 1)])
        if not array or task is not None or not positions:
            raise Refusal(f"job {target} has no task {index}", "dependency")
        task = positions[0]
    return Condition(str(written), kind, job_id, task, delay_minutes * 60)


def check_acyclic(
    state: State, changed: Job, name: str, conditions: Iterable[Condition] | None
) -> None:
    """Before the change there was no cycle, so any cycle now passes through the changed job."""
    jobs = state.jobs | {changed.id: changed}  # It may be coming back from its end.

    def name_of(job: Job) -> tuple[str, str]:
        return job.user, name if job is changed else job.spec.name

    # A singleton waits for each earlier namesake. The search visits each of those once.
    unvisited: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    for job_id in sorted(jobs):
        unvisited[name_of(jobs[job_id])].append(job_id)

    def targets(job: Job) -> Iterable[int]:
        own = (term.condition for term in (job.terms or {}).values() if term.open)
        for condition in conditions if job is changed and conditions is not None else own:
            if condition.kind != "singleton":
                yield condition.job_id
            namesakes = unvisited[name_of(job)]
            while condition.kind == "singleton" and namesakes and namesakes[0] < job.id:
                yield namesakes.popleft()

    reached_from: dict[int, int] = {}
    frontier = deque([changed])
    while frontier and changed.id not in reached_from:
        job = frontier.popleft()
        for target in targets(job):
            if target not in reached_from and target in jobs:
                reached_from[target] = job.id
                frontier.append(jobs[target])
    if changed.id in reached_from:
        path = [changed.id, reached_from[changed.id]]
        while path[-1] != changed.id:
            path.append(reached_from[path[-1]])
        steps = [str(job_id) for job_id in reversed(path)]
        if len(steps) > 12:
            steps[6:-5] = [f"({len(steps) - 11} more)"]
        raise Refusal(f"that would make a cycle: {' -> '.join(steps)}", "dependency")
