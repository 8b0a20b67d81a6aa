"""Holds the policy and the plugins stacked on it, and keeps their faults from spreading."""

import math
import traceback
from collections.abc import Callable
from typing import Any

from rota.errors import Refusal
from rota.events.config import Config

POLICY_GROUP = "rota.policies"
PLUGIN_GROUP = "rota.plugins"

HOOKS = {
    POLICY_GROUP: (
        "run_pass",
        "allocation_made",
        "allocation_freed",
        "initial_priority",
        "job_pending",
        "job_requeued",
        "partition_changed",
        "reconfigure",
        "settings",
        "last_error",
    ),
    PLUGIN_GROUP: ("reconfigure", "elect", "prepare"),
}
FAULTS = (Exception, SystemExit)
_FIELDS = {POLICY_GROUP: "scheduler.policy", PLUGIN_GROUP: "scheduler.plugins"}

Loader = Callable[[str, str], Any]
"""Makes a new instance from a group and a name, or raises Refusal."""


class PluginHost:
    def __init__(self, load: Loader) -> None:
        self._load = load
        self.policy_name = ""
        self.policy: Any = None
        """None if it could not be loaded."""
        self.stack: dict[str, Any] = {}
        self.errors: dict[str, str] = {}
        """The last fault of each, by name."""

    def check(self, config: Config) -> None:
        """Raises Refusal unless all that it names loads, is complete and takes its settings."""
        self._configured(POLICY_GROUP, config.scheduler.policy, config, None)
        for name in config.scheduler.plugins:
            self._configured(PLUGIN_GROUP, name, config, None)

    def configure(self, config: Config) -> bool:
        """Never raises, since it runs at start-up too. Returns whether the policy is a new one."""
        self.errors = {}
        name, before = config.scheduler.policy, self.policy
        self.policy = self._kept(POLICY_GROUP, name, config, {self.policy_name: before})
        self.policy_name = name
        self.stack = {
            name: self._kept(PLUGIN_GROUP, name, config, self.stack)
            for name in config.scheduler.plugins
        }
        return self.policy is not before

    def _kept(self, group: str, name: str, config: Config, live: dict[str, Any]) -> Any:
        try:
            return self._configured(group, name, config, live.get(name))
        except Refusal as refusal:
            self.errors[name] = str(refusal)
            return None

    def _configured(self, group: str, name: str, config: Config, instance: Any) -> Any:
        field = _FIELDS[group]
        try:
            instance = self._load(group, name) if instance is None else instance
            if missing := [h for h in HOOKS[group] if not callable(getattr(instance, h, None))]:
                raise Refusal(f"{name} is incomplete: it lacks {', '.join(missing)}")
            field = f"settings.{name}"
            instance.reconfigure(config, dict(config.settings.get(name, {})))
        except Refusal as refusal:
            raise Refusal(_text(refusal), f"{field}.{refusal.field}".rstrip(".")) from refusal
        except FAULTS as error:
            raise Refusal(f"{name} failed to load: {_describe(error)}", field) from error
        return instance

    def health(self) -> dict[str, Any]:
        answer, own_error = self.ask("settings"), self.ask("last_error")
        settings = answer if isinstance(answer, dict) else {}
        errors = [f"{name}: {text}" for name, text in self.errors.items()]
        if own_error is not None and _text(own_error):
            errors.append(f"{self.policy_name}: {_text(own_error)}")
        return {
            "settings": {_text(name): _plain(value) for name, value in settings.items()},
            "errors": errors,
        }

    def report(self, name: str, hook: str, error: BaseException) -> None:
        self.errors[name] = f"{hook}: {_describe(error)}"

    def ask(self, hook: str, *arguments: object) -> Any:
        """Call one of the policy's hooks. None if that fails."""
        try:
            return None if self.policy is None else getattr(self.policy, hook)(*arguments)
        except FAULTS as error:
            self.report(self.policy_name, hook, error)
            return None

    def objections(self, hook: str, *arguments: object) -> list[str]:
        """A plugin that is broken objects: it may be all that enforces a limit."""
        objections = []
        for name, plugin in self.stack.items():
            try:
                text = "it could not be loaded"
                if plugin is not None:
                    answer = getattr(plugin, hook)(*arguments)
                    if isinstance(answer, bool):  # Neither value says clearly what was meant.
                        raise TypeError(f"it returned {answer}: return a reason to object, or None")
                    text = _text(answer or "")
            except FAULTS as error:
                self.report(name, hook, error)
                text = "it failed; see rota status"
            if text:
                objections.append(f"plugin {name}: {text}")
        return objections


def is_storable(value: object) -> bool:
    """Whether it is a number or a truth value that the log and a reply can hold."""
    if type(value) is float:
        return math.isfinite(value)
    return type(value) is bool or (type(value) is int and -(2**63) <= value < 2**63)


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_text(item) for item in value]
    return value if is_storable(value) else _text(value)


def _text(value: object) -> str:
    try:
        return str(value).encode(errors="replace").decode()
    except FAULTS:
        return f"(an unprintable {type(value).__name__})"


def _describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {_text(error)} ({frame.filename}:{frame.lineno})"
