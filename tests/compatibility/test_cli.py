"""Commands, options, settings keys and JSON fields of release 0.1 keep working."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from PIL import Image

from tests.compatibility.golden_files import assert_includes_golden, list_key_paths
from tests.support import released_api

TRAINING_CHOICES = {
    "backbone": "dlib small resnet50 resnet101 iresnet18 iresnet50 iresnet100",
    "optimizer": "sgd adamw",
    "schedule": "step linear cosine",
    "margin.kind": "arcface cosface sphereface",
    "virface.use": "virface virclass supervised uir npair cluster augment",
    "virface.dedup": "once batch off",
    "virface.over_instances": "sum mean",
    "webly.streams": "both spatial dct",
    "webly.fusion": "stable literal none",
    "webly.loss": "sce l1 l2 cosine",
    "machine.device": "auto cpu cuda",
    "machine.precision": "auto bf16 fp32",
}


def list_command_syntax(command, path):
    """Yield a line for each command, positional argument, option and choice under `command`."""
    yield path
    positional_count = 0
    for parameter in command.params:
        names = [*parameter.opts, *parameter.secondary_opts]
        if parameter.param_type_name == "argument":
            positional_count += 1
            names = [f"ARGUMENT{positional_count}"]
        help_record = parameter.get_help_record(typer.Context(command)) or [""]
        choices = re.search(r"[\w-]+(\|[\w-]+)+", help_record[0])
        for name in names:
            yield f"{path} {name}"
            yield from (f"{path} {name} {choice}" for choice in (choices[0].split("|") if choices else ()))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_command_syntax(subcommand, f"{path} {name}")


def test_cli_keeps_commands_and_options():
    assert_includes_golden("commands", list_command_syntax(released_api.get_root_command(), "facemill"))


def test_trainer_module_keeps_options():
    result = subprocess.run([sys.executable, "-m", "trainer", "--help"], capture_output=True, text=True, check=True)
    expected_words = [
        "--dataset",
        "--out",
        "--preset",
        "--set",
        "--config",
        "arcface",
        "virface",
        "webly",
        "quick",
        "paper",
        "released",
    ]
    assert set(expected_words) <= set(re.findall(r"[\w-]+", result.stdout))


def test_project_settings_accept_released_keys(old_project):
    settings_text = Path(__file__).with_name("all_settings.toml").read_text()
    (old_project.root / "facemill.toml").write_text(settings_text)
    assert old_project.run_json("groups")
    (old_project.root / "facemill.toml").write_text(f"{settings_text}unknown_key = 1\n")
    assert released_api.invoke_cli("-C", old_project.root, "groups").exit_code == 1


def test_training_settings_accept_released_keys(old_project):
    settings = old_project.read_json("runs/virface-v1/run.json")["settings"]
    released_api.validate_training_settings("virface", "released", settings)
    for key, choices in TRAINING_CHOICES.items():
        for choice in choices.split():
            released_api.validate_training_settings("arcface", "paper", {key: choice})


def test_evaluate_accepts_released_protocols_and_megaface_keys(tmp_path):
    expected_protocols = [
        "lfw",
        "mfr2",
        "calfw",
        "cplfw",
        "sllfw",
        "cfp",
        "rfw",
        "ytf",
        "bin",
        "ijb",
        "megaface",
        "paths",
        "few-shot",
    ]
    assert set(expected_protocols) <= set(released_api.PROTOCOL_NAMES)
    (tmp_path / "tests.toml").write_text('[tests.large]\ndistractors = "a"\ndistractor_images = "b"\nnoise = "c"\n')
    assert len(released_api.load_test_settings(tmp_path / "tests.toml")) == 1


@pytest.mark.parametrize("command", ["status", "list", "sources", "groups", "verify", "lookalikes"])
def test_command_keeps_json_fields(old_project, command):
    old_project.execute_sql("UPDATE decision SET audit = 1")
    old_project.execute_sql(
        "INSERT INTO lookalike (person_id, kind, other_id, score, certain, model) VALUES (1, 'merge', 2, 5, 0, 'dlib')"
    )
    assert_includes_golden(f"{command}_json", list_key_paths(old_project.run_json(command)))


@pytest.mark.usefixtures("yunet")
def test_evaluate_accepts_released_test_keys_and_keeps_json_fields(old_project, release_directory, tmp_path):
    for name, number in (("Ann", "01"), ("Bo", "02")):
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in (1, 2, 3):
            source_path = release_directory / f"photos/clean/volunteer {number}/{index}.jpg"
            shutil.copy(source_path, tmp_path / "images" / name / f"{name}_{index:04}.jpg")
    pairs = ["4", "Ann 1 2", "Ann 1 3", "Bo 1 2", "Bo 2 3", "Ann 1 Bo 1", "Ann 2 Bo 2", "Ann 3 Bo 3", "Ann 1 Bo 2"]
    (tmp_path / "pairs.txt").write_text("\n".join(pairs).replace(" ", "\t"))
    (tmp_path / "groups.csv").write_text("name,group\nAnn,A\nBo,A\n")
    (tmp_path / "tests.toml").write_text(
        '[tests.small]\nprotocol = "lfw"\npairs = "pairs.txt"\nimages = "images"\nmask = "none"\nfar = [0.75]\n'
        'groups = "groups.csv"\npeople = 80\nshots = 10\n'
    )
    output = old_project.run_json("evaluate", "dlib", "--tests", tmp_path / "tests.toml")
    assert_includes_golden("evaluate_json", list_key_paths(output))


@pytest.mark.usefixtures("yunet")
def test_mask_keeps_marker_and_json_fields(old_project, release_directory, tmp_path):
    """`mask` skips an output whose marker matches, so a new marker would redo every file."""
    source_path = release_directory / "photos/clean/volunteer 01/0.jpg"
    options = {"default": [], "custom": ["--style", "cloth", "--colour", "navy", "--pattern", "dots", "--seed", 3]}
    markers = []
    for name, arguments in options.items():
        output = old_project.run_json("mask", source_path, tmp_path / f"{name}.jpg", *arguments)
        with Image.open(tmp_path / f"{name}.jpg") as image:
            markers.append(f"{name}: {image.info['comment'].decode()}")
    assert_includes_golden("mask_markers", markers)
    assert_includes_golden("mask_json", list_key_paths(output))
