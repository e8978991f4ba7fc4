"""The errors that the server raises and the client re-raises. Each class has its gRPC status name in `code`."""


class OarlockError(Exception):
    """The base class of Oarlock's errors."""

    code = "INTERNAL"


class InvalidArgumentError(OarlockError, ValueError):
    """The request is invalid. A retry will fail too."""

    code = "INVALID_ARGUMENT"


class NotFoundError(OarlockError):
    """No such model or version."""

    code = "NOT_FOUND"


class ModelLoadError(OarlockError):
    """A model's files cannot be read or its program cannot be run."""

    code = "FAILED_PRECONDITION"


class DeadlineExceededError(OarlockError):
    """The request's deadline expired before the response was ready."""

    code = "DEADLINE_EXCEEDED"


class ResourceExhaustedError(OarlockError):
    """A queue is full, or the request exceeds a size limit."""

    code = "RESOURCE_EXHAUSTED"


class UnavailableError(OarlockError):
    """The server is unreachable or not ready. A retry may succeed."""

    code = "UNAVAILABLE"


class TooLargeError(ResourceExhaustedError):
    """The request exceeds a size limit, regardless of load. Clients receive it as ResourceExhaustedError."""


class CancelledError(OarlockError):
    """The client disconnected or cancelled before the request ran."""

    code = "CANCELLED"


class UnauthenticatedError(OarlockError):
    """The bearer token is missing or invalid."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(OarlockError):
    """The server's settings forbid this call."""

    code = "PERMISSION_DENIED"


_CLASS_BY_CODE = {error_class.code: error_class for error_class in OarlockError.__subclasses__()}


def make_error(code: str, message: str) -> OarlockError:
    """Create the error for the gRPC status name `code`."""
    error = _CLASS_BY_CODE.get(code, OarlockError)(message)
    error.code = code
    return error
