"""The scripts, style sheets and images that ship in `static/`."""

from functools import cache
from pathlib import Path

_STATIC_DIRECTORY = Path(__file__).with_name("static")


@cache
def read_static_file(name: str) -> str:
    return (_STATIC_DIRECTORY / name).read_text("utf-8")
