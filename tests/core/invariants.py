"""What must hold of any log and of any state, worked out without the scheduler's indexes."""

from collections import Counter

from rota.engine.scheduler.calendar import next_window
from rota.engine.scheduler.site import describe_machines
from rota.events import types as ev
from rota.events.model import CPUS, DAY_US, GPU, SECOND_US
from rota.projections import ranges


def check_event(state, event):
    """`state` is as it was just before the event."""
    assert event.seq == state.seq + 1
    assert event.time_us >= state.time_us
    assert event.by
    if isinstance(event, ev.JobAllocated):
        job = state.jobs[event.job_id]
        check_free_to_start(job, event)
        check_room(state, event)
        check_reservations(state, job, event)


def check_free_to_start(job, event):
    assert ranges.contains(job.pending, event.task)
    assert not ranges.contains(job.held, event.task)
    assert not ranges.contains(job.blocked, event.task)
    assert event.time_us >= (job.spec.begin_us or 0)
    assert ranges.size(job.running) < (job.spec.throttle or job.size)
    if job.spec.deadline_us is not None:
        assert event.time_us + event.time_limit_s * SECOND_US <= job.spec.deadline_us


def shares_cpus(config):
    """Then `check_running_cpus` applies instead."""
    return config.preemption.by != "none" or any(p.oversubscribe > 1 for p in config.partitions)


def check_running_cpus(state):
    """Jobs that are ending do not count: they are continued, to take their signal."""
    cpus = Counter()
    for run in state.runs.values():
        for share in run.shares if run.state == "RUNNING" else ():
            cpus[share.node] += share.resources[CPUS]
    for machine in describe_machines(state.cluster.config, state.nodes.values()):
        assert cpus[machine.name] <= machine.resources[CPUS]


def check_room(state, event):
    config = state.cluster.config
    nodes = [state.nodes[share.node] for share in event.shares]
    assert len({node.name for node in nodes}) == len(nodes)
    for share, node, machine in zip(
        event.shares, nodes, describe_machines(config, nodes), strict=True
    ):
        assert node.takes_jobs
        assert not node.epilogs
        for name, count in share.resources.items():
            assert count > 0
            # Devices may change type under a run, so GPUs are checked by their numbers.
            if not name.startswith(GPU) and not (name == CPUS and shares_cpus(config)):
                assert node.used.get(name, 0) + count <= machine.resources[name], (node, share)
        kinds = Counter(machine.gpu_devices[device] for device in share.gpu_devices)
        assert kinds.total() == share.resources.get(GPU, 0)
        assert all(share.resources[kind] == count for kind, count in kinds.items())
    for name, count in event.licenses.items():
        assert state.licenses_used.get(name, 0) + count <= config.licenses[name]


def check_reservations(state, job, event):
    reservations = state.cluster.reservations
    nodes = {share.node for share in event.shares}
    limit_us = event.time_limit_s * SECOND_US if event.time_limit_s else 300 * DAY_US
    own = reservations[event.reservation] if event.reservation else None
    if own:
        assert not own.users or job.user in own.users
    if own and not own.flex:
        window = next_window(own, event.time_us)
        assert window.start_us <= event.time_us <= window.end_us - limit_us
        assert nodes <= set(own.nodes)
    for other in reservations.values():
        yields_to_own = own and own.maintenance and not other.maintenance
        if other is not own and not yields_to_own and nodes & set(other.nodes):
            window = next_window(other, event.time_us)
            assert window is None or window.start_us >= event.time_us + limit_us


def check_state(state):
    used, devices, licenses, epilogs = Counter(), Counter(), Counter(), Counter()
    for run in state.runs.values():
        assert ranges.contains(state.jobs[run.job_id].running, run.task)
        licenses.update(run.licenses or {})
        for share in run.held_shares:
            epilogs[share.node] += run.closes_nodes
            used.update({(share.node, name): count for name, count in share.resources.items()})
            devices.update((share.node, device) for device in share.gpu_devices)
    assert max(devices.values(), default=1) == 1
    assert all(node.epilogs == epilogs[name] for name, node in state.nodes.items())
    assert licenses == state.licenses_used
    assert used == {
        (node.name, name): count
        for node in state.nodes.values()
        for name, count in node.used.items()
    }
    assert len(state.runs) == sum(ranges.size(job.running) for job in state.jobs.values())
    for job in state.jobs.values():
        check_tasks(job)
    assert not any(job.unfinished for job in state.ended.values())


def check_tasks(job):
    parts = [job.pending, job.running, *(drop.tasks for drop in job.drops)]
    covered = ()
    for part in parts:
        assert list(part) == sorted(set(part))
        assert not ranges.intersect(covered, part)
        covered = ranges.union(covered, part)
    assert job.unfinished
    assert not ranges.subtract(covered, (0, job.size))
    assert not ranges.subtract(job.held, job.pending)
    assert not ranges.subtract(job.doomed, job.blocked)
