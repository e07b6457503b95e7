"""An exception for each of TensorFlow's status codes, named as in `tf.errors`."""


class Error(Exception):
    """Any failure of the runtime. `code` is its number in `TF_Code`."""

    code: int


class CancelledError(Error):
    """The work was stopped."""

    code = 1


class UnknownError(Error):
    """It failed in some other way."""

    code = 2


class InvalidArgumentError(Error, ValueError):
    """An input, a setting or a value is wrong."""

    code = 3


class DeadlineExceededError(Error, TimeoutError):
    """The timeout has passed."""

    code = 4


class NotFoundError(Error):
    """There is no such file, signature or node."""

    code = 5


class AlreadyExistsError(Error):
    """A file or resource is there already."""

    code = 6


class PermissionDeniedError(Error, PermissionError):
    """A file may not be used."""

    code = 7


class ResourceExhaustedError(Error, MemoryError):
    """There is not enough memory or disk, or a limit was reached."""

    code = 8


class FailedPreconditionError(Error):
    """Something else must be done first."""

    code = 9


class AbortedError(Error):
    """The work was given up halfway."""

    code = 10


class OutOfRangeError(Error):
    """An index or a position lies past the end."""

    code = 11


class UnimplementedError(Error, NotImplementedError):
    """Tenrec lacks an op, a format or a feature."""

    code = 12


class InternalError(Error):
    """A bug in Tenrec."""

    code = 13


class UnavailableError(Error):
    """A device cannot be used now."""

    code = 14


class DataLossError(Error):
    """A file is damaged."""

    code = 15


class UnauthenticatedError(Error):
    """The caller is not known."""

    code = 16


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def _create(code: int, message: str) -> Error:
    return _BY_CODE[code](message)
