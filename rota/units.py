"""Counts, sizes, durations and times, as Slurm's users write them. Bad text raises ValueError."""

import re

MAX_VALUE = 10**9

_MIB_PER_UNIT = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_UNITS_S = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def parse_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 11 and 0 < int(text) <= MAX_VALUE):
        raise ValueError(f"expected a whole number from 1 to {MAX_VALUE}")
    return int(text)


def parse_mib(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15})(?:([kmgt])b?)?", text.lower())
    if match is None:
        raise ValueError("expected a whole number of megabytes, or one with K, M, G or T")
    return _bounded(-int(-int(match[1]) * _MIB_PER_UNIT[match[2] or ""] // 1))


def format_mib(mib: int) -> str:
    return f"{mib // 1024}G" if mib and mib % 1024 == 0 else f"{mib}M"


def parse_duration_s(text: str) -> int:
    """Rounded up to whole minutes. 0 is no limit."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if match is None:
        raise ValueError("expected MINUTES, MINUTES:SECONDS, HOURS:MM:SS or DAYS-HOURS[:MM[:SS]]")
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86_400 + sum(map(int.__mul__, fields, units))
    return _bounded(-(-seconds // 60) * 60)


def format_duration(seconds: int) -> str:
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}-{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def parse_time_us(text: str) -> int:
    """Local unless it says otherwise. A time of day that has passed means tomorrow."""
    from datetime import datetime, timedelta

    now, lower = datetime.now(), text.lower()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    clock = re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?([ap]m)?", lower)
    if later := re.fullmatch(r"now(?:\+([0-9]{1,9}) ?([a-z]*))?", lower):
        units = [each for name, each in _UNITS_S.items() if name.startswith(later[2] or "s")]
        if not units:
            raise ValueError(f"the unit must be one of {', '.join(_UNITS_S)}")
        return int((now.timestamp() + _bounded(int(later[1] or 0) * units[0])) * 1e6)
    if lower in ("today", "tomorrow"):
        moment = midnight + timedelta(lower == "tomorrow")
    elif clock or lower in _NAMED_HOURS:
        hour = int(clock[1]) if clock else _NAMED_HOURS[lower]
        moment = midnight.replace(hour=hour)
        if clock:
            hour = hour % 12 + 12 * (clock[4] == "pm") if clock[4] else hour
            moment = midnight.replace(hour=hour, minute=int(clock[2]), second=int(clock[3] or 0))
        moment += timedelta(moment < now.replace(microsecond=0))
    elif re.match(r"2[0-9]{3}-[0-9]{2}-[0-9]{2}", text):
        moment = datetime.fromisoformat(text)
    else:
        raise ValueError("expected YYYY-MM-DD[THH:MM[:SS]], HH:MM, now+COUNT[UNIT] or tomorrow")
    return int(moment.timestamp() * 1e6)


def _bounded(value: int) -> int:
    if value > MAX_VALUE:
        raise ValueError("that is too large")
    return value


def parse_signal(text: str) -> int:
    import signal

    name = text.upper().removeprefix("SIG")
    is_number = name.isascii() and name.isdigit() and len(name) < 3
    number = int(name) if is_number else signal.Signals.__members__.get(f"SIG{name}", 0)
    if not 0 < number <= 64:
        raise ValueError("expected a signal, such as USR1 or 10")
    return int(number)
