import shutil

import numpy as np
import pytest
from sqlalchemy import select

from curation.catalog.tables.analysis import Embedding
from curation.catalog.tables.people import PersonAction
from curation.config.settings import GroupSettings
from curation.enums import SourceRole
from curation.groups.voting import aggregate_group_votes
from curation.matching.cohort_prior import CohortPrior
from curation.reports import people
from curation.review import decisions
from curation.roster import import_roster, require_person_id
from tests.support import projects, requirements

ROSTER = """\
name,group,nationality
Declared,african,Japan
Japanese,,japanese
Both Asian,,JP;People's Republic of China
Dual,,India;France
Singaporean,,Singapore
Unknown,Unknown,India
Own word,Māori,
"""


def get_groups(project, settings):
    with project.catalog.read() as connection:
        return {row["person"]: (row["group"], row["basis"]) for row in people.list_people(connection, settings)}


def test_group_precedence_is_reviewer_then_declared_then_nationality(project, tmp_path):
    (tmp_path / "roster.csv").write_text(ROSTER, "utf-8")
    import_roster(project, tmp_path / "roster.csv")
    assert get_groups(project, GroupSettings()) == {
        "Declared": ("African", "declared"),
        "Japanese": ("Asian", "nationality"),
        "Both Asian": ("Asian", "nationality"),
        "Dual": ("unknown", None),
        "Singaporean": ("unknown", None),
        "Unknown": ("unknown", "declared"),
        "Own word": ("Māori", "declared"),
    }
    edited = get_groups(project, GroupSettings(nationalities={"singapore": "asian", "Japan": ""}))
    assert (edited["Singaporean"][0], edited["Japanese"][0]) == ("Asian", "unknown")

    with project.catalog.read() as connection:
        person = require_person_id(connection, "declared")
    for value, expected in (("indian", ("Indian", "reviewer")), (None, ("African", "declared"))):
        decisions.commit_person_decision(project, person, PersonAction.GROUP, "tester", value=value)
        assert get_groups(project, GroupSettings())["Declared"] == expected


@pytest.mark.parametrize(
    ("photos", "accepted"),
    [([0.99, 0.98, 0.9], True), ([0.7, 0.7, 0.7], False), ([0.999999, 0.999999, 0.4, 0.4], False)],
)
def test_aggregate_group_votes_requires_majority_and_confidence(photos, accepted):
    probabilities = np.array([(p, 1 - p) for p in photos], np.float32)
    [vote] = aggregate_group_votes(
        probabilities, np.eye(len(photos), dtype=np.float32), np.zeros(len(photos), int), CohortPrior(0.5, 0.02, 0.3)
    ).values()
    assert (vote.group_index, vote.accepted) == (0, accepted)


@pytest.mark.usefixtures("yunet")
def test_estimate_groups_runs_only_while_enabled(project, tmp_path):
    expected = {"Asian": "Asian", "Black": "African", "Indian": "Indian", "White": "Caucasian"}
    for group in expected:
        for index, path in enumerate(
            sorted(requirements.require_shared_path("faces/utkface", group).iterdir())[100:106:2]
        ):
            (tmp_path / "photos" / f"{group} {index}").mkdir(parents=True)
            shutil.copyfile(path, tmp_path / "photos" / f"{group} {index}" / "0.jpg")
    projects.add_and_collect(project, tmp_path / "photos", SourceRole.CLEAN)
    enabled_settings = GroupSettings(estimate=True)
    projects.run_curation(project)
    assert {group for group, _ in get_groups(project, enabled_settings).values()} == {"unknown"}

    projects.run_curation(project, enabled_settings)
    estimated = {
        name: group for name, (group, basis) in get_groups(project, enabled_settings).items() if basis == "estimate"
    }
    assert len(estimated) >= 6
    assert sum(group != expected[name.split()[0]] for name, group in estimated.items()) <= 1

    projects.run_curation(project)
    assert {group for group, _ in get_groups(project, enabled_settings).values()} == {"unknown"}
    with project.catalog.read() as connection:
        assert set(connection.scalars(select(Embedding.model))) == {"dlib", "thumbnail"}
