"""Parameters that several routes take."""

from typing import Annotated

from msgspec import Meta

LONG_POLL_S = 20

JobId = Annotated[
    str, Meta(description="`7`, `7_3` or `7_[0-3,8]`.", examples=["1", "2", "3", "3_1"])
]
WaitS = Annotated[
    float, Meta(ge=0, le=60, description="How long the answer may be held back, in seconds.")
]
Users = Annotated[tuple[str, ...], Meta(description="Only those of these users.")]
