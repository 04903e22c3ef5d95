"""The project's exception classes, and user-facing explanations of operating system and database errors."""

import errno
import os

from curation.enums import Reason

_RETRY_ADVICE = "and run the command again: it resumes where it stopped."
_DISK_SPACE_ADVICE = f"Free some space, {_RETRY_ADVICE}"
_PERMISSION_ADVICE = "Change its owner or permissions, or choose another path."
_NOT_A_DIRECTORY_ADVICE = "A part of the path is a file, but must be a directory: check the path."
_WRITABLE_ADVICE = "Check that the project directory is writable, and that its disk has free space."
_RESTORE_ADVICE = "Restore it from a backup, or start a new project and add the sources again."
_SYSTEM_ADVICE = {
    errno.ENOENT: "Check the path.",
    errno.ELOOP: "Check the path.",
    errno.EISDIR: "Name a file.",
    errno.ENOTDIR: _NOT_A_DIRECTORY_ADVICE,
    errno.EEXIST: _NOT_A_DIRECTORY_ADVICE,
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EACCES: _PERMISSION_ADVICE,
    errno.EPERM: _PERMISSION_ADVICE,
    errno.EROFS: "Choose a writable path.",
    errno.ENOSPC: _DISK_SPACE_ADVICE,
    errno.EDQUOT: _DISK_SPACE_ADVICE,
    errno.EFBIG: f"Raise `ulimit -f` or use another disk, {_RETRY_ADVICE}",
    errno.EMFILE: f"Raise `ulimit -n`, {_RETRY_ADVICE}",
}
_CATALOG_ADVICE = {
    "FULL": _DISK_SPACE_ADVICE,
    "IOERR": f"Check that its disk is healthy and has free space, {_RETRY_ADVICE}",
    "BUSY": f"Close the other program that has it open, {_RETRY_ADVICE}",
    "READONLY": _WRITABLE_ADVICE,
    "CANTOPEN": _WRITABLE_ADVICE,
    "CORRUPT": _RESTORE_ADVICE,
    "NOTADB": _RESTORE_ADVICE,
}


class FacemillError(Exception):
    """An error that is shown to the user without a traceback, so its message must name the cause and the next step."""


class Unusable(Exception):
    """One item is rejected. The caller records `reason` and `detail`, and continues with the other items."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason.explanation} ({self.detail})" if self.detail else self.reason.explanation


class ServiceUnavailableError(OSError):
    """A retryable failure of the database, broker or store. It must not be recorded against an item or a source."""


def explain_error(error: BaseException) -> str | None:
    """Return a message with the cause of `error` and the next step, or None if it indicates a bug in Facemill."""
    error = getattr(error, "orig", None) or error  # SQLAlchemy wraps what its driver raises
    if isinstance(error, OSError) and error.errno:
        cause = f"{error.filename2 or error.filename}: {os.strerror(error.errno)}" if error.filename else error.strerror
        return f"{cause}. {_SYSTEM_ADVICE.get(error.errno, f'Fix the cause, {_RETRY_ADVICE}')}"
    if isinstance(error, FacemillError | ServiceUnavailableError):
        return str(error)
    disk_full_message = os.strerror(errno.ENOSPC)
    if disk_full_message in str(error):  # compiled libraries and shutil drop the errno and keep only its text
        return f"{disk_full_message}. {_DISK_SPACE_ADVICE}"
    if isinstance(error, OSError):
        return str(error)
    if advice := get_catalog_advice(error):
        return f"The project's catalog cannot be used: {error}. {advice}"
    if isinstance(error, MemoryError):
        advice = f"Close other programs or lower workers or batch in the settings, {_RETRY_ADVICE}"
        return f"There is not enough memory. {advice}"
    if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        return f"{error.object[:200]!r} is not UTF-8 text. Type it again, in a terminal that is set to UTF-8."
    return None


def get_catalog_advice(error: BaseException | None) -> str:
    """Return the next step after a SQLite `error`, or "" if the user can do nothing about it."""
    return _CATALOG_ADVICE.get(getattr(error, "sqlite_errorname", "_").split("_")[1], "")


def make_unreadable_error(path: object, error: OSError) -> FacemillError:
    """Return the error to raise when reading the user's file at `path` failed with `error`."""
    advice = _SYSTEM_ADVICE.get(error.errno or 0, "Copy or save it again.")
    return FacemillError(f"{path} cannot be read: {error.strerror or error}. {advice}")
