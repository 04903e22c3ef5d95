"""Checks the documentation against the code."""

import dataclasses
import json
import re

import pytest
import typer.main

from app.cli.application import cli
from app.settings import ProjectSettings
from crawler.sources import SOURCE_CATEGORIES, filesystem, html_parser, sitemap
from crawler.web import api_client, urls
from curation import roster
from curation.config import loader
from curation.files import images, table_formats, verification_pack, walk
from curation.steps.workers.analysis import MAX_FACES
from tests.support import requirements
from trainer.evaluation.protocols import PROTOCOLS, ijb, list_files, megaface

PAGES = [requirements.REPOSITORY_ROOT / "README.md", *sorted((requirements.REPOSITORY_ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"(?:^|`|\$ )facemill (?:-C \S+ )?([a-z]+)( [a-z]+\b)?([^`#|\n]*)", re.MULTILINE)


def read_page(name):
    return (requirements.REPOSITORY_ROOT / "docs" / f"{name}.md").read_text("utf-8")


def iter_commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(cli)).commands.items():
        if not command.hidden:
            yield prefix + name, command
        if hasattr(command, "commands"):
            yield from iter_commands(command, f"{prefix}{name} ")


def list_options(command):
    return [parameter for parameter in command.params if parameter.opts[0].startswith("-")]


def test_commands_table_lists_every_command_and_option():
    rows = re.findall(
        r"^\| `([a-z]+(?: [a-z]+)?)[^`]*` \|((?: `--[^`]+`)*) \|", read_page("commands").partition("\n## ")[0], re.M
    )
    actual = {
        name: {(parameter.secondary_opts or parameter.opts)[0] for parameter in list_options(one)}
        for name, one in iter_commands()
    }
    actual["audit"] -= actual["add"]
    assert {name: set(re.findall(r"`(.+?)`", documented)) for name, documented in rows} == actual


def test_cli_parameters_all_have_help():
    assert not [
        (name, parameter.name)
        for name, command in iter_commands()
        for parameter in command.params
        if not parameter.help
    ]


def test_evaluate_help_lists_every_protocol():
    evaluate_command = dict(iter_commands())["evaluate"]
    [help_text] = [option.help for option in list_options(evaluate_command) if option.name == "protocol"]
    assert re.split(", | or ", help_text.partition(". ")[0]) == list(PROTOCOLS)


def test_examples_use_existing_commands_and_options():
    commands_by_name = dict(iter_commands())
    examples = [(path.name, *match) for path in PAGES for match in EXAMPLE_PATTERN.findall(path.read_text("utf-8"))]
    checked_options = set()
    for page_name, name, subcommand, arguments in examples:
        command = commands_by_name.get(name + subcommand) or commands_by_name[name]
        valid_options = {flag for option in list_options(command) for flag in (*option.opts, *option.secondary_opts)}
        used_options = set(re.findall(r"(?<![\w-])--[a-z-]+", arguments)) - {"--help"}
        assert used_options <= valid_options, f"{page_name}: facemill {name}{subcommand}{arguments}"
        checked_options |= used_options
    assert len(examples) > 50
    assert {"--dataset", "--role", "--pairs"} <= checked_options


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_resolve(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}, file


@pytest.mark.parametrize(
    ("table", "name", "heading"),
    [
        ("collect", "sources", "Settings"),
        *((table, "settings", f"`[{table}]`") for table in ("curate", "groups", "freeze")),
    ],
)
def test_settings_tables_list_each_default(table, name, heading):
    section = read_page(name).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+?`) \| (.+?) \|", section, re.M)
    documented = {setting: default for names, default in rows for setting in re.findall(r"`(\w+)`", names)}
    defaults = dataclasses.asdict(getattr(ProjectSettings(), table))
    assert documented.keys() == defaults.keys()
    for setting, value in defaults.items():
        if type(value) in (int, float):
            assert f"{value:,}" in documented[setting].split(", ") or str(value) in documented[setting].split(", "), (
                setting
            )
        elif (value or value is False) and not setting.endswith("_url"):
            assert documented[setting] == f"`{json.dumps(value)}`", setting


def test_docs_list_every_variable_source_and_protocol():
    packages = ("app", "crawler", "curation", "trainer")
    code = "".join(
        path.read_text("utf-8") for name in packages for path in (requirements.REPOSITORY_ROOT / name).rglob("*.py")
    )
    assert set(re.findall(r"FACEMILL_\w+", code)) == set(re.findall(r"FACEMILL_\w+", read_page("settings")))
    assert not [kind for kind in SOURCE_CATEGORIES if f"`{kind}`" not in read_page("sources")]
    assert not [name for name in PROTOCOLS if f"| `{name}` |" not in read_page("protocols")]


def test_limits_table_matches_constants():
    limits_by_label_pattern = {
        "photo's file": [images.MAX_BYTES],
        "photo's pixels": [images.MAX_PIXELS, images.MAX_SIDE],
        "Faces in a photo": [MAX_FACES],
        "archive, unpacked": [filesystem.MAX_EXPANSION_RATIO, filesystem.MIN_EXPANSION_LIMIT_BYTES],
        "`mask` and `embed`": [walk.MAX_DEPTH],
        "sidecar": [filesystem.MAX_SIDECAR_BYTES],
        "line of a roster": [table_formats.MAX_LINE_LENGTH],
        "A value in": [131_072],  # the default of csv.field_size_limit
        "JSON array": [table_formats.MAX_JSON_LENGTH],
        "^A name$": [roster.MAX_NAME_LENGTH],
        "^A URL$": [urls.MAX_URL_BYTES],
        "web page": [html_parser.MAX_PAGE_BYTES],
        "sitemap": [sitemap.MAX_BYTES, sitemap.MAX_REQUESTS],
        "search service": [api_client.MAX_RESPONSE_BYTES],
        "TOML": [loader.MAX_CHARACTERS, loader.MAX_DEPTH],
        "benchmark's list": [list_files.MAX_BYTES, megaface.MAX_BYTES, ijb.MAX_PAIR_BYTES],
        "`.bin` pack": [verification_pack.MAX_BYTES],
    }
    table_text = read_page("limits").partition("\n## ")[0]
    documented_limits = {}
    for label, cell in re.findall(r"^\| (.+?) \| (.+?) \|", table_text, re.MULTILINE):
        numbers = [int(number.replace(",", "")) for number in re.findall(r"\d(?:,?\d)*", cell)]
        if numbers:
            key = next((pattern for pattern in limits_by_label_pattern if re.search(pattern, label)), label)
            documented_limits.setdefault(key, []).extend(numbers)
    assert documented_limits == limits_by_label_pattern
