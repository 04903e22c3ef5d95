import re

import pytest

import facemill
from tests.support.requirements import REPOSITORY_ROOT

PAGE = (REPOSITORY_ROOT / "docs/python.md").read_text("utf-8")
EXAMPLES = re.findall(r"^```python\n(.+?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=["arrays", "projects", "datasets"])
def test_documented_example_runs(example, example_directory, monkeypatch):
    monkeypatch.chdir(example_directory)
    exec(example, {"__name__": "__main__"})


def test_public_names_resolve_and_are_documented():
    for name in facemill.__all__:
        assert getattr(facemill, name).__name__ == name
        assert name in PAGE
    with pytest.raises(AttributeError, match="detect_face"):
        _ = facemill.detect_face
