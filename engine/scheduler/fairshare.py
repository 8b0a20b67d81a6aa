"""Fair share: 2 ** -(usage / shares), over a tree of accounts, with usage that decays."""

from collections import Counter

from rota.engine.scheduler.site import Site
from rota.events.model import CPUS, DAY_US, GPU, SECOND_US
from rota.projections.state import State, Usage

_ROOT = ""


class UsageMeter:
    """Decayed CPU seconds. It remembers the sum over past days, which holds until midnight."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._today = -1
        self._earlier_days: dict[str, tuple[tuple[str, str], int]] = {}

    def read(self, state: State, at_us: int) -> Counter[tuple[str, str]]:
        """By account and user, running jobs included. Without accounts, by user alone."""
        today = at_us // DAY_US
        if today != self._today:
            self._today, self._earlier_days = today, {}
        used: Counter[tuple[str, str]] = Counter()
        for key, usage in state.usage.items():
            earlier = self._earlier_days.get(key)
            if earlier is None:
                owner = (self._account(usage.account), usage.user)
                earlier = self._earlier_days[key] = (owner, round(self._before(usage, today)))
            owner, total = earlier
            if today in usage.days:
                total += self._cost(*usage.days[today])
            used[owner] = used.get(owner, 0) + total
        for run in state.runs.values():
            job = state.jobs[run.job_id]
            seconds = run.active_us(at_us) // SECOND_US
            cost = self._cost(run.total(CPUS), run.total(GPU))
            used[self._account(job.spec.account), job.user] += seconds * cost
        return used

    def _account(self, name: str) -> str:
        return name if self._site.accounts else _ROOT

    def _cost(self, cpus: int, gpus: int) -> int:
        return cpus + gpus * self._site.config.priority.cpus_per_gpu

    def _before(self, usage: Usage, today: int) -> float:
        half_life = self._site.config.priority.half_life_days
        return sum(
            self._cost(*used) * 0.5 ** ((today - day) / half_life)
            for day, used in usage.days.items()
            if day < today
        )


class FairShare:
    """Each user has one share, beside the sub-accounts of their account."""

    def __init__(self, site: Site, used: Counter[tuple[str, str]]) -> None:
        self._accounts = site.accounts
        self._used = used
        self._total = used.total() or 1
        self._account_used: Counter[str] = Counter()
        self._users = {name: set(each.users) - {"all"} for name, each in site.accounts.items()}
        for (name, user), amount in used.items():
            self._users.setdefault(name, set()).add(user)
            while name in self._accounts:
                self._account_used[name] += amount
                name = self._accounts[name].parent or _ROOT
        self._child_shares: Counter[str] = Counter()
        for account in self._accounts.values():
            self._child_shares[account.parent or _ROOT] += account.shares

    def factor(self, account: str, user: str) -> float:
        """1 for someone who has used nothing, 0.5 for exactly their share, towards 0 beyond."""
        account = account if account in self._accounts else _ROOT
        is_new = user not in self._users.get(account, ())
        share, usage = self._standing(account, 1, self._used[account, user], is_new)
        return float(0.5 ** (usage / share))

    def _standing(self, parent: str, shares: int, used: int, is_new: bool) -> tuple[float, float]:
        """A child's part of the cluster, and its usage drawn towards its parent's."""
        siblings = self._child_shares[parent] + len(self._users.get(parent, ())) + is_new
        part, usage = shares / siblings, used / self._total
        if parent == _ROOT:
            return part, usage
        account = self._accounts[parent]
        parent_share, parent_usage = self._standing(
            account.parent or _ROOT, account.shares, self._account_used[parent], False
        )
        return parent_share * part, usage + (parent_usage - usage) * part
