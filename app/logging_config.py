"""The format of log records on stderr: plain text, or with FACEMILL_LOG=json one JSON object per line."""

import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime
from types import TracebackType
from typing import NoReturn, override

from curation.errors import FacemillError
from curation.runtime import progress
from curation.text import names

FORMAT_VARIABLE = "FACEMILL_LOG"
_SERVICE_TEXT_FORMAT = "%(asctime)s %(levelname)s %(process)d %(message)s"
_SERVICE_LOGGERS = ("facemill", "celery.apps.worker")


class JsonFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": super().format(record),
        }
        return json.dumps(fields)


def configure_logging(is_service: bool = False) -> None:
    """Apply the format that FACEMILL_LOG names. A service (worker or scheduler) also logs at level INFO."""
    log_format = os.environ.get(FORMAT_VARIABLE, "").lower() or "text"
    if log_format not in ("text", "json"):
        raise FacemillError(f"{FORMAT_VARIABLE} must be text or json, got {log_format!r}.")
    if log_format == "json":
        _configure_json_logging()
    elif is_service:
        logging.basicConfig(format=_SERVICE_TEXT_FORMAT)
    if is_service:
        for logger_name in _SERVICE_LOGGERS:
            logging.getLogger(logger_name).setLevel(logging.INFO)


def exit_with_error(message: str) -> NoReturn:
    """Exit with status 1 after writing `message` to stderr: as a JSON record if that format is configured."""
    if any(isinstance(handler.formatter, JsonFormatter) for handler in logging.getLogger().handlers):
        logging.getLogger("facemill").error("Error: %s", message)
        sys.exit(1)
    sys.exit("\n".join(map(names.escape_for_terminal, f"Error: {message}".split("\n"))))


def _configure_json_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    progress.redirect_to_root_logger()
    sys.excepthook = _log_uncaught_exception
    threading.excepthook = lambda event: _log_uncaught_exception(event.exc_type, event.exc_value, event.exc_traceback)


def _log_uncaught_exception(
    error_type: type[BaseException], error: BaseException | None, traceback: TracebackType | None
) -> None:
    logging.getLogger("facemill").critical("Uncaught %s.", error_type.__name__, exc_info=error)
