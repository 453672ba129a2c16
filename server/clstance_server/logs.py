"""Logs: one JSON object a line, or plain sentences on a terminal. Never users' text."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("clstance.server")


def log(event: str, message: str, level: int = logging.INFO, **fields: Any) -> None:
    _logger.log(level, message, extra={"fields": {"event": event, **fields}})


def log_exception(event: str, message: str, error: BaseException) -> None:
    log(event, message, logging.ERROR, **_describe(error))


def _describe(error: BaseException) -> dict[str, Any]:
    # An exception's own message may quote the text that caused it, so it is left out.
    frames = traceback.walk_tb(error.__traceback__)
    where = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    return {"exception": type(error).__name__, "traceback": where}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {"event": record.name})
        if record.exc_info and record.exc_info[1]:
            fields = fields | _describe(record.exc_info[1])
        if sys.stderr.isatty():
            cause = filter(None, [fields.get("exception"), *fields.get("traceback", ())])
            return "\n  ".join([record.getMessage(), *cause])
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        return json.dumps({"time": time, "level": level, "message": record.getMessage(), **fields})


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC reports an error when a reply fails before it has heard that the caller is gone."""
    kind = record.exc_info[0] if record.exc_info else None
    return not (record.name.startswith("grpc.") and kind and kind.__name__ == "ExecuteBatchError")


def configure_logs() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_is_news)
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
