import shutil

from crawler.collect import collect_sources
from crawler.registry.manage import remove_source
from curation.provenance.integrity import verify_project
from tests.support import projects
from tests.support.erasure_project import DEFAULT_SETTINGS, PERSON_NAME, erase_subject


def test_verify_reports_and_repairs_each_kind_of_damage(template, populated_project, facemill, tmp_path):
    backup = shutil.copytree(populated_project.get_dataset_directory("v1"), tmp_path / "backup")
    erase_subject(populated_project, PERSON_NAME)
    assert "All agree" in facemill("-C", populated_project.root, "verify").stdout
    shutil.copytree(backup, populated_project.get_dataset_directory("restored"))
    with (populated_project.get_dataset_directory("v1") / "shard-00000.bin").open("r+b") as shard:
        shard.write(b"rot")
    populated_project.store.get_path(
        projects.get_rows_by_path(populated_project)[f"{template.other_name}/0.jpg"]["sha256"]
    ).write_bytes(b"rot")
    populated_project.store.put(b"stray")
    output = facemill("-C", populated_project.root, "verify", code=1).stdout
    expected = ("lost or damaged 1 photo", "does not know 1 photo", "v1 does not match", "with erased data")
    assert [text for text in expected if text not in output] == []
    shutil.rmtree(populated_project.get_dataset_directory("v1"))
    erase_subject(populated_project, PERSON_NAME)
    assert verify_project(populated_project, repair=True).problems == []
    assert collect_sources(populated_project, DEFAULT_SETTINGS.collect).stored_count == 1
    assert verify_project(populated_project).problems == []


def test_verify_counts_frozen_photos_missing_from_catalog(populated_project):
    remove_source(populated_project, 2)
    result = verify_project(populated_project)
    assert (result.problems, result.photos) == ([], len(list(populated_project.store.iter_digests())))
    assert "The dataset v1 has faces from 4 photos that the catalog has let go of." in result.notes
