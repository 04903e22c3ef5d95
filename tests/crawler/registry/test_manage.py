from crawler.registry import manage
from crawler.registry.add import add_source
from tests.support.http_server import (
    list_file_labels,
    make_photo_bytes,
    write_file_tree,
)


def test_remove_source_keeps_photos_of_other_sources(project, add_directory, run_collect, tmp_path):
    first = add_directory({"Ann/a.jpg": make_photo_bytes(1), "Ann/b.jpg": make_photo_bytes(2)})
    add_source(project, str(write_file_tree(tmp_path / "other", {"Ann/c.jpg": make_photo_bytes(2)})))
    run_collect()
    manage.remove_source(project, first.source_id)
    assert [path.read_bytes() for path in project.store.root.glob("??/*")] == [make_photo_bytes(2)]
    assert list_file_labels(project) == [("c.jpg", "Ann")]


def test_remove_source_deletes_earlier_file_versions(project, add_directory, run_collect, tmp_path):
    source = add_directory({"Ann/a.jpg": make_photo_bytes(1)})
    run_collect()
    write_file_tree(tmp_path / "in", {"Ann/a.jpg": make_photo_bytes(2) + b"retouched"})
    run_collect()
    manage.remove_source(project, source.source_id)
    assert list(project.store.iter_digests()) == []
