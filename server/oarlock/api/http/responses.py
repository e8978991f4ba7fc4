"""JSON responses, and the HTTP status of each error."""

from typing import Any

import pydantic_core
from starlette.responses import Response

from oarlock.api.response_text import truncate_message
from oarlock_client.errors import OarlockError, TooLargeError

_HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


def make_json_response(content: Any, status: int = 200) -> Response:
    return Response(pydantic_core.to_json(content), status, media_type="application/json")


def make_error_response(error: OarlockError) -> Response:
    status = 413 if isinstance(error, TooLargeError) else _HTTP_STATUSES.get(error.code, 500)
    return make_json_response({"error": truncate_message(str(error))}, status)
