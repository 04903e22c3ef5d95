import json
import os
import subprocess
import sys

SCRIPT = """
import warnings
from app.logging_config import configure_logging
from curation.runtime.progress import print_notice, track_progress

configure_logging()
print_notice("Error: only a note,\\non two lines")
with track_progress("Counting", 3, "faces") as advance:
    advance(3)
warnings.warn("a warning")
raise KeyError("uncaught")
"""


def test_json_format_writes_one_record_per_event_with_its_level():
    environment = os.environ | {"FACEMILL_LOG": "json"}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=False
    )
    note, progress, warning, exception = map(json.loads, result.stderr.splitlines())
    assert set(note) == {"time", "level", "logger", "process", "message"}
    assert (note["level"], note["message"]) == ("info", "Error: only a note,\non two lines")
    assert (progress["level"], progress["message"]) == ("info", "Counting: 3/3 faces")
    assert warning["level"] == "warning"
    assert exception["level"] == "critical"
    assert exception["message"].endswith("KeyError: 'uncaught'")


def test_json_format_logs_command_error(facemill):
    record = json.loads(facemill("worker", code=1, env=os.environ | {"FACEMILL_LOG": "json"}).stderr)
    assert record["level"] == "error"
    assert "FACEMILL_BROKER_URL" in record["message"]
