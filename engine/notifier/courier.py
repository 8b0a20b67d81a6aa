"""One attempt to hand over one notice, by HTTP or through sendmail."""

import asyncio
import os
import signal
import subprocess
import time
from contextlib import suppress
from http import HTTPStatus
from tempfile import TemporaryFile

import aiohttp
from yarl import URL

from rota.engine.net.identity import Identity
from rota.engine.notifier.notices import Notice
from rota.engine.notifier.signing import signed_headers, signing_key
from rota.engine.syntax.urls import check_allowed
from rota.errors import Refusal
from rota.events.config import Config, NotificationsConfig

MAX_ERROR_CHARACTERS = 200

_FINAL_EXITS = (os.EX_DATAERR, os.EX_NOUSER, os.EX_NOHOST)
_SENDMAIL_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


class Undelivered(Exception):
    """A later attempt may succeed."""


class Undeliverable(Exception):
    """No attempt will."""


class Courier:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # One user's cookie must not reach another's hook.
            headers={"User-Agent": "rota", "Content-Type": "application/json"},
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def deliver(self, notice: Notice, config: Config) -> None:
        """Under the configuration of this moment, which may no longer allow it."""
        settings = config.notifications
        try:
            async with asyncio.timeout(settings.timeout_s):
                if notice.receiver.kind == "mail":
                    await _sendmail(notice, settings)
                else:
                    await self._post(notice, _url_of(notice, config), settings.secret_version)
        except TimeoutError:
            raise Undelivered(f"no answer within {settings.timeout_s} s") from None
        except (Undelivered, Undeliverable):
            raise
        except Exception as error:  # Whatever one receiver provokes must not stop the others.
            # Some of these quote the URL, which may be a user's secret.
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Undelivered(cause[:MAX_ERROR_CHARACTERS]) from error

    async def _post(self, notice: Notice, url: str, secret_version: int) -> None:
        key = signing_key(self._identity, secret_version, *notice.receiver[:2])
        headers = signed_headers(key, notice.id, int(time.time()), notice.body)
        async with self._session.post(
            URL(url, encoded=True), data=notice.body, headers=headers, allow_redirects=False
        ) as response:
            status = response.status
        if not 200 <= status < 300:
            problem = f"it answered {status}" + ", and redirects are not followed" * (status < 400)
            raise (Undeliverable if status == HTTPStatus.GONE else Undelivered)(problem)


def _url_of(notice: Notice, config: Config) -> str:
    kind, owner, address = notice.receiver
    if kind == "site":
        for webhook in config.webhooks:
            if webhook.name == owner:
                return webhook.url
        raise Undeliverable("it is no longer in the configuration")
    try:
        check_allowed(address, config.notifications.allowed_urls)
    except Refusal as refusal:
        raise Undeliverable("its URL is no longer allowed") from refusal
    return address


async def _sendmail(notice: Notice, settings: NotificationsConfig) -> None:
    if not settings.sendmail:
        raise Undeliverable("this cluster no longer sends mail")
    sender = ["-f", settings.mail_from] if settings.mail_from else []
    # Files and not pipes, since sendmail may leave a child behind that holds them open.
    with TemporaryFile(buffering=0) as letter, TemporaryFile() as complaints:
        letter.write(notice.body)
        letter.seek(0)
        process = await asyncio.create_subprocess_exec(
            *(settings.sendmail, "-i", *sender, "--", *notice.receiver.address.split(",")),
            stdin=letter,
            stdout=subprocess.DEVNULL,
            stderr=complaints,
            env=_SENDMAIL_ENVIRONMENT | {"HOME": os.path.expanduser("~")},
            start_new_session=True,
        )
        try:
            status = await process.wait()
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        complaints.seek(0)
        said = " ".join(complaints.read(MAX_ERROR_CHARACTERS).decode(errors="replace").split())
    if status:
        problem = f"sendmail exited with {status}" + f": {said}" * bool(said)
        raise (Undeliverable if status in _FINAL_EXITS else Undelivered)(problem)
