"""Looks writers' schemas up in a Confluent-compatible registry."""

import os
from base64 import b64encode
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec

from rota.engine.producers.records import Registry, writer_schema
from rota.errors import Refusal, Unavailable

CREDENTIALS_VARIABLE = "ROTA_REGISTRY_CREDENTIALS"
TIMEOUT_S = 5
MAX_ANSWER_BYTES = 2**20


class _Entry(msgspec.Struct):
    schema: str


def registry_at(url: str) -> Registry:
    @lru_cache(maxsize=256)
    def look_up(schema_id: int) -> Any:
        request = Request(f"{url.rstrip('/')}/schemas/ids/{schema_id}")
        if credentials := os.environ.get(CREDENTIALS_VARIABLE):
            request.add_unredirected_header(
                "Authorization", f"Basic {b64encode(credentials.encode()).decode()}"
            )
        try:
            with urlopen(request, timeout=TIMEOUT_S) as answer:
                entry = msgspec.json.decode(answer.read(MAX_ANSWER_BYTES), type=_Entry)
        except (OSError, HTTPException, ValueError) as error:
            if isinstance(error, HTTPError) and error.code == 404:
                raise Refusal(f"unknown schema: the registry has no id {schema_id}") from error
            # The record may be good, so it waits.
            raise Unavailable(f"the schema registry at {url} failed: {error}") from error
        return writer_schema(entry.schema)

    return look_up
