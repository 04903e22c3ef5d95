"""Runs the tutorial's commands in one shell, and looks for each line that it shows in their output."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import requirements

SEPARATOR = "-- end of a command --"


def read_tutorial_steps():
    """Return a list for each command: the command, and then its documented output lines."""
    blocks = re.findall(
        r"```console\n(.*?)```", (requirements.REPOSITORY_ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL
    )
    return [step.splitlines() for step in re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]]


@pytest.mark.usefixtures("yunet")
def test_tutorial_commands_print_documented_output(tmp_path):
    script = "set -e\n" + "".join(f"{command}\necho '{SEPARATOR}'\n" for command, *_ in read_tutorial_steps())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(read_tutorial_steps()) > 15
    for (command, *expected_lines), output in zip(
        read_tutorial_steps(), result.stdout.split(SEPARATOR)[:-1], strict=True
    ):
        output_lines = (line.strip() for line in output.splitlines())
        for line in expected_lines:
            pattern = ".*".join(map(re.escape, line.strip().split("...")))
            assert any(re.fullmatch(pattern, output_line) for output_line in output_lines), (
                f"{command} shows no {line!r}:\n{output}"
            )
    assert list((tmp_path / "out").rglob("*.tar"))
