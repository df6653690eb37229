"""The C++ library's error codes, as exceptions."""


class Error(Exception):
    """Anything that opscope refuses or cannot do. The object that raised it stays usable."""


class InvalidInputError(Error, ValueError):
    """A model, file, tensor or argument is wrong."""


class UnsupportedError(Error):
    """The input is valid, but opscope cannot run it."""


class DeviceError(Error):
    """A device is missing or has failed."""


class SystemFailureError(Error):
    """Out of memory, a full disk, a lost connection, a job past its deadline or the like."""


class InternalError(Error):
    """A bug in opscope."""


for _each in (Error, *Error.__subclasses__()):
    _each.__module__ = "opscope"
