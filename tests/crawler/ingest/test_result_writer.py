import pytest

from crawler.collect import collect_sources
from crawler.ingest import result_writer
from tests.support.http_server import (
    list_tag_rows,
    make_photo_bytes,
)
from tests.support.sample_sources import make_photo_urls


def test_result_writer_stores_same_photos_in_worker_process(project, add_urls, run_collect, monkeypatch):
    monkeypatch.setattr(result_writer, "_MIN_SIGHTINGS_FOR_EXECUTOR", 1)
    monkeypatch.setattr(result_writer, "_BATCH_BYTES", 5_000)
    monkeypatch.setattr(result_writer.worker_process, "count_cpus", lambda: 2)
    add_urls(*make_photo_urls(300), "/none")
    assert run_collect().failure_counts == {"not_found": 1}
    for row in list_tag_rows(project)[:-1]:
        assert project.store.get(row.sha256) == make_photo_bytes("/" + row.origin.rpartition("/")[2])


def test_result_writer_propagates_disk_full_error(project, add_urls, run_collect, collect_settings, monkeypatch):
    def raise_disk_full(data):
        raise OSError(28, "No space left on device")

    add_urls(*make_photo_urls(20))
    with monkeypatch.context() as patch:
        patch.setattr(result_writer, "_BATCH_BYTES", 1)
        patch.setattr(project.store, "put", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            run_collect()
    assert collect_sources(project, collect_settings).stored_count == 20
