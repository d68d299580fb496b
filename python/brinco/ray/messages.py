"""What passes between a gateway and a replica."""

import secrets
from dataclasses import dataclass, field

from brinco import _native


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    body: bytes = b""
    tenant: str = ""
    prefixes: tuple[int, ...] = ()  # see affinity.prefixes_of
    # Used if the body has no seed. It is drawn here, so that every replica that gets the call gives the same reply.
    seed: int = field(default_factory=lambda: secrets.randbits(32))


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    content_type: str = "application/json"
    allow: str = ""  # with 405, the methods that the path takes


# An answer is one Response, or else runs of whole server-sent events, of which the last is DONE. A run may
# be empty, which says that the call is accepted and the stream's headers can go out.
Part = Response | bytes
DONE = b"data: [DONE]\n\n"


def error_response(status: int, message: str, code: str) -> Response:
    return Response(*_native.error_response(status, message, code))
