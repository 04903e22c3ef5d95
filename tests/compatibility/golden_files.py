"""Compares observed names and values with those that release 0.1 produced."""

import os
from pathlib import Path

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")


def assert_includes_golden(name, observed_lines):
    golden_path = GOLDEN_DIRECTORY / f"{name}.txt"
    observed_lines = set(observed_lines)
    if os.environ.get("FACEMILL_RECORD_GOLDEN") and not golden_path.exists():
        golden_path.write_text("".join(f"{line}\n" for line in sorted(observed_lines)), "utf-8")
    expected_lines = set(golden_path.read_text("utf-8").splitlines())
    assert expected_lines, f"{golden_path} is empty."
    missing_lines = sorted(expected_lines - observed_lines)
    assert not missing_lines, f"Missing from {golden_path.name}: {missing_lines}"


def list_key_paths(value, prefix=""):
    """Yield the dotted path of every key in the JSON `value`. List elements share their list's path."""
    if isinstance(value, dict):
        for key, child in value.items():
            path = prefix + ("<id>" if key.isdecimal() else key)
            yield path
            yield from list_key_paths(child, f"{path}.")
    elif isinstance(value, list):
        for element in value:
            yield from list_key_paths(element, prefix)
