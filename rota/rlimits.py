"""The resource limits that go from whoever starts a job or a step to its processes."""

import resource

# The others would bind the process that spawns the job, and have options of their own.
PASSED_ON_LIMITS = {
    "core": resource.RLIMIT_CORE,
    "memlock": resource.RLIMIT_MEMLOCK,
    "nofile": resource.RLIMIT_NOFILE,
    "stack": resource.RLIMIT_STACK,
}


def own_limits() -> dict[str, int]:
    """The soft ones. -1 is none."""
    return {name: resource.getrlimit(each)[0] for name, each in PASSED_ON_LIMITS.items()}
