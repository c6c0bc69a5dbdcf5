"""Errors in the shape that OpenAI's clients read."""

import logging
import traceback
from typing import Any

from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException

from jaxspeech.core.errors import InputError
from jaxspeech.inference.transcript import NOT_FINITE

_log = logging.getLogger(__name__)

# No status is sent to a caller that has gone. This is nginx's number for that case, for the metrics.
CALLER_LEFT = 499


class Refusal(Exception):
    """An HTTP status, with a message, a code for programs, and the form field at fault if there is one."""

    def __init__(self, status: int, message: str, code: str | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self._code, self._field = status, code, field

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": self._field, "code": self._code}}


def refusal_for(error: InputError, message: str | None = None) -> Refusal:
    """Blames the caller for bad input, but not for a model whose output overflows."""
    return Refusal(500 if NOT_FINITE in str(error) else 400, message or str(error))


def as_refusal(error: Exception) -> Refusal:
    """Returns what to tell a caller of any error. One that is not expected is logged, and kept from it."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return refusal_for(error)
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, error.detail)
    if isinstance(error, FormParserError):
        return Refusal(400, f"the body is not a valid form: {error}")
    _log.error("a request failed: %s", "".join(traceback.format_exception(error)))
    return Refusal(500, "the server failed; its log has the cause")
