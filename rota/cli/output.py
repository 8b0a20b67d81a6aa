"""`rota logs`. The file is read on the job's node, so no file system need be shared."""

import binascii
import sys
import time

from rota.cli.common import parser_for
from rota.cli.terminal import complain, safe
from rota.client import Client
from rota.errors import Forbidden, Refusal, RotaError, Unavailable

FOLLOW_EVERY_S = 0.2


def logs(arguments: list[str]) -> int:
    parser = parser_for("logs", reports=False)
    parser.add_argument("job", metavar="JOB", help="an array prints each task's output in turn")
    parser.add_argument("-e", "--stderr", action="store_true", help="the error file instead")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    options = parser.parse_args(arguments)
    stream = "stderr" if options.stderr else "stdout"
    client = Client()
    offsets: dict[str, int] = {}
    finished: set[tuple[str, int]] = set()
    failures: dict[str, None] = {}
    while True:
        job = client.about(options.job, "?brief")
        is_last = job["ended"] or not options.follow
        files = {part[stream]: part for part in job["parts"] or [job] if part[stream]}
        for path, part in files.items():
            if (part["id"], part["attempt"]) in finished and not is_last:
                continue
            try:
                _print_rest(client, part["id"], stream, path, offsets, len(files) > 1)
            except Forbidden:
                raise
            except (Refusal, Unavailable) as error:
                if isinstance(error, Unavailable) and not is_last:
                    continue
                hint = f"; the file there is {path}" * isinstance(error, Unavailable)
                if f"{error}{hint}" not in failures:
                    complain("error", f"{error}{hint}")
                failures[f"{error}{hint}"] = None
            if part["ended"]:
                finished.add((part["id"], part["attempt"]))
        if is_last:
            break
        time.sleep(FOLLOW_EVERY_S)
    if not offsets and not failures:
        is_interactive = job["spec"].get("interactive")
        cause = job["error"] or ("it is interactive" if is_interactive else f"it is {job['state']}")
        raise RotaError(f"job {job['id']} has no output: {cause}")
    return int(bool(failures))


def _print_rest(
    client: Client, job: str, stream: str, path: str, offsets: dict[str, int], with_title: bool
) -> None:
    """Up to the size that the file had at first, so that a busy writer cannot keep this going."""
    end = None
    while end is None or offsets[path] < end:
        part = client.about(job, f"/output?stream={stream}&offset={offsets.get(path, 0)}")
        if part["size"] < offsets.setdefault(path, 0):  # A requeued job starts its file again.
            offsets[path], end = 0, None
            continue
        if not (data := binascii.a2b_base64(part["data"])):
            return
        if with_title and end is None:
            sys.stdout.buffer.write(f"==> {safe(path)} <==\n".encode())
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
        offsets[path] += len(data)
        end = end or part["size"]
