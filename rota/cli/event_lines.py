"""An event as one line of text."""

import json
from datetime import datetime
from typing import Any

from rota.cli.terminal import safe

_HEADER = ("type", "seq", "epoch", "time_us", "by", "request_id", "job_id", "task", "index")


def event_line(event: dict[str, Any]) -> str:
    moment = datetime.fromtimestamp(event["time_us"] / 1e6).isoformat(timespec="milliseconds")
    words = [f"{event['seq']:>6}", moment, f"{event['type']:17}"]
    if "job_id" in event:
        index = "" if event.get("index") is None else f"_{event['index']}"
        words.append(f"job={event['job_id']}{index}")
    words.append(f"by={event['by']}")
    for name, value in event.items():
        if name not in _HEADER and value not in (None, "", [], {}):
            is_word = isinstance(value, str) and " " not in value
            text = (
                value if is_word else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
            )
            words.append(f"{name}={text}")
    return safe(" ".join(words))
