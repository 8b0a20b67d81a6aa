"""`rota submit` and `rota update`, which take sbatch's options."""

import os

from rota.cli.terminal import print_json, warn
from rota.client import Client, NotRunning
from rota.errors import Refusal, RotaError, Unavailable
from rota.sbatch.options import ALTERNATIVES, SBATCH, Table
from rota.sbatch.parser import BadOption, Choices
from rota.sbatch.request import Submission, spec_fields

_SUBMIT_USAGE = """usage: rota submit [OPTIONS] [SCRIPT [ARGUMENT...]]
       rota submit [OPTIONS] --wrap COMMAND

Submit a batch script, or standard input. The options mean what they do in sbatch."""
_UPDATE_USAGE = """usage: rota update JOB OPTIONS

Change a pending job. The options are those of `rota submit` that describe the job."""


def submit(arguments: list[str]) -> int:
    command_line = Choices()
    operands = command_line.read_words(arguments)
    if command_line.fields.get("_help"):
        return print_help(_SUBMIT_USAGE, SBATCH)
    submission = Submission(command_line, operands)
    warn(submission.warnings)
    flags = submission.choices.fields
    test_only = bool(flags.get("_test_only"))
    request_id = flags.get("_request_id") or os.urandom(12).hex()
    client = Client()
    try:
        reply = client.send(
            "Submit",
            request_id=request_id,
            spec=submission.spec,
            payload=submission.payload,
            test_only=test_only,
        )
    except Refusal as refusal:
        raise located(refusal, submission.choices) from refusal
    except NotRunning:
        raise
    except Unavailable as error:
        advice = f"Repeat with --request-id={request_id} to have it exactly once."
        raise Unavailable(f"{error}\nThe job may or may not be queued. {advice}") from error
    warn(reply.get("warnings", ()))
    if "job_id" not in reply:
        _print_forecast(reply["details"], bool(flags.get("_json")))
        return 0

    job_id = str(reply["job_id"])
    if not flags.get("_json") and (flags.get("_parsable") or not flags.get("_quiet")):
        print(job_id if flags.get("_parsable") else f"Submitted batch job {job_id}", flush=True)
    if not flags.get("_wait"):
        if flags.get("_json"):
            print_json(client.about(job_id, "?brief"))
        return 0
    from rota.cli.jobs import await_jobs, exit_status

    jobs = await_jobs(client, [job_id])
    if flags.get("_json"):
        print_json(jobs[0])
    return exit_status(jobs)


def _print_forecast(forecast: dict[str, object], as_json: bool) -> None:
    from rota.cli.jobs import print_explanation

    if as_json:
        print_json(forecast)
    else:
        print("The job is valid, and was not submitted.")
        print_explanation(forecast)


def update(arguments: list[str]) -> int:
    choices = Choices()
    jobs: list[str] = []
    while arguments := choices.read_words(arguments):
        jobs.append(arguments.pop(0))
    if choices.fields.get("_help"):
        return print_help(_UPDATE_USAGE, SBATCH)
    if len(jobs) != 1 or (not choices.fields.keys() - {"_json"} and not choices.unsupported):
        raise BadOption("name one job and what to change, as in: rota update 7 --time=30")
    for name in choices.fields:
        if name.startswith("_") and name != "_json":
            raise BadOption(f"{choices.origins[name]} cannot be updated")
    for group in ALTERNATIVES:
        if choices.fields.keys() & set(group):
            choices.fields = dict.fromkeys(group) | choices.fields
    client = Client()
    try:
        warn(client.send("Update", job=jobs[0], changes=spec_fields(choices)).get("warnings", ()))
    except Refusal as refusal:
        raise located(refusal, choices) from refusal
    if choices.fields.get("_json"):
        print_json(client.about(jobs[0]))
    return 0


def located(refusal: Refusal, choices: Choices) -> RotaError:
    if refusal.field in choices.origins:
        return RotaError(f"{choices.origins[refusal.field]}: {refusal}")
    demands = dict.fromkeys(
        each for name, each in choices.origins.items() if name.startswith("demand.")
    )
    if demands and str(refusal).startswith("the job could never run"):
        return RotaError(f"{refusal} (see {', '.join(demands)})")
    return refusal


def print_help(usage: str, table: Table) -> int:
    print(usage, end="\n\n")
    for name, option in (table.options | table.own).items():
        if option.read and name == option.name:
            short = f"-{option.short}," if option.short else ""
            print(f"  {short:3} --{name}{'=' * option.needs_value}{option.value}")
    return 0
