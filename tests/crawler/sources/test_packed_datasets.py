import json
import shutil
import struct

import pytest

from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources import filesystem
from curation.errors import FacemillError
from tests.support.http_server import (
    get_outcomes_by_file,
    import_roster_text,
    list_file_labels,
    list_tag_rows,
    make_photo_bytes,
    write_file_tree,
)

MAGIC = struct.pack("<I", 0xCED7230A)


def make_sidecar(title, *names, **extra_fields):
    fields = {"title": title, "photoTakenTime": {"timestamp": "86400"}, "geoData": {"latitude": 12.3456}}
    return json.dumps(fields | {"people": [{"name": name} for name in names]} | extra_fields).encode()


def write_records(directory, payloads):
    directory.mkdir()
    data, index = b"", ""
    for key, payload in payloads.items():
        index += f"{key}\t{len(data)}\n"
        parts = payload.split(MAGIC)
        for kind, part in zip([0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3], parts, strict=True):
            data += MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
    write_file_tree(directory, {"train.rec": data, "train.idx": index.encode()})
    return str(directory)


def make_record(label, image=b""):
    if isinstance(label, int):
        return struct.pack("<IfQQ", 0, label, 0, 0) + image
    return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, 0, 0, *label) + image


@pytest.mark.parametrize("is_zipped", [False, True])
def test_takeout_matches_photos_to_sidecars(project, run_collect, tmp_path, is_zipped):
    long_stem, truncated_name = "x" * 46, "PXL_20240101_123456789.PORTRAIT.jpg"
    names = [
        "IMG.jpg",
        "IMG(1).jpg",
        "IMG-edited.jpg",
        "old.jpg",
        truncated_name,
        f"{long_stem}a.jpg",
        f"{long_stem}b.jpg",
        "view.jpg",
    ]
    photos = dict.fromkeys([*names, "bin.jpg"]) | {"IMG.mp4": b"film"}
    sidecars = {
        "IMG.jpg.supplemental-metadata.json": make_sidecar("IMG.jpg", "Ann", "Bo"),
        "IMG.jpg.supplemental-metadata(1).json": make_sidecar("IMG.jpg", "Cy"),
        "old.jpg.json": make_sidecar("old.jpg", "Dee"),
        f"{truncated_name}.supplement.json": make_sidecar(truncated_name, "Eve"),
        f"{long_stem}.json": make_sidecar(f"{long_stem}b.jpg", "Flo"),
        "view.jpg.json": make_sidecar("view.jpg"),
        "bin.jpg.json": make_sidecar("bin.jpg", "Gus", trashed=True),
        "metadata.json": b'{"title": "An album"}',
    }
    for number, part in enumerate((photos, sidecars)):
        root = tmp_path / (f"part{number}" if is_zipped else "in")
        write_file_tree(root / "Takeout/Google Photos/Trip", part)
        if is_zipped:
            shutil.make_archive(tmp_path / f"in/takeout-20260101T000000Z-00{number}", "zip", root)
    result = add_source(project, str(tmp_path / "in"))
    assert result.kind == "takeout"
    assert manage.retry_failures(project, result.source_id) == 0
    assert run_collect().stored_count == 6
    assert list_file_labels(project) == [
        ("IMG(1).jpg", "Cy"),
        ("IMG-edited.jpg", "Ann"),
        ("IMG-edited.jpg", "Bo"),
        ("IMG.jpg", "Ann"),
        ("IMG.jpg", "Bo"),
        (truncated_name, "Eve"),
        ("old.jpg", "Dee"),
        ("view.jpg", ""),
        (f"{long_stem}a.jpg", ""),
        (f"{long_stem}b.jpg", "Flo"),
    ]
    assert list_tag_rows(project)[0].taken_at == "1970-01-02T00:00:00+00:00"
    assert "12.3456" not in str(list_tag_rows(project))


def test_webdataset_tags_from_json_caption_or_class(project, run_collect, tmp_path):
    import_roster_text(project, "name\nAnn Lee\n")
    shards = [
        {"0.jpg": None, "0.json": b'{"person": "Bo", "license": "CC0"}', "1.left.jpg": None, "1.txt": b"Ann Lee waves"},
        {
            "2.jpg": None,
            "2.cls": b"0",
            "3.png": make_photo_bytes(3, "PNG"),
            "3.json": b'{"label": 0}',
            "4.jpg": None,
            "4.json": b"{",
        },
    ]
    for number, members in enumerate(shards):
        shutil.make_archive(tmp_path / f"set/0000{number}", "tar", write_file_tree(tmp_path / f"s{number}", members))
    write_file_tree(tmp_path / "set", {"00000_stats.json": b"{}", "00000.parquet": b""})
    result = add_source(project, str(tmp_path / "set"))
    assert (result.kind, run_collect().stored_count) == ("webdataset", 5)
    first, second, third, fourth, fifth = list_tag_rows(project)
    assert (first.name, first.license, second.name, fifth.name) == ("Bo", "CC0", "Ann Lee", None)
    assert third.name == fourth.name
    assert third.name.endswith(" #0")
    assert "4.json is left out" in result.notes[0]


def test_webdataset_reports_non_utf8_caption(project, tmp_path):
    write_file_tree(
        tmp_path / "shard", {"1.jpg": make_photo_bytes(1), "1.txt": "Müller".encode("latin-1"), "1.cls": b"0"}
    )
    archive = shutil.make_archive(tmp_path / "shard", "tar", tmp_path / "shard")
    notes = add_source(project, archive, kind="webdataset").notes
    assert f"{archive}/1.txt is left out: it is not UTF-8 text." in notes
    assert [row.caption for row in list_tag_rows(project)] == [None]


def test_recordio_reads_header_identity_ranges_and_split_records(project, run_collect, tmp_path):
    images = {key: make_photo_bytes(key) for key in range(1, 11)}
    images[3] += bytes(-len(images[3]) % 4) + MAGIC + b"four" + MAGIC
    payloads = {key: make_record((key // 6, 9) if key % 2 else key // 6, image) for key, image in images.items()}
    add_source(
        project,
        write_records(
            tmp_path / "a", payloads | {0: make_record((11, 13)), 11: make_record((1, 6)), 12: make_record((6, 11))}
        ),
    )
    assert run_collect().stored_count == 10
    for row in list_tag_rows(project):
        key = int(row.origin.rpartition("/")[2])
        assert (project.store.get(row.sha256), row.name[-2:]) == (images[key], f"#{key // 6}")


def test_recordio_scopes_classes_by_file_and_isolates_truncated_record(project, run_collect, tmp_path):
    for name in "ab":
        write_records(
            tmp_path / name, {0: make_record(0, make_photo_bytes(name)), 1: make_record(0, make_photo_bytes(1))}
        )
        (tmp_path / name / "train.rec").write_bytes((tmp_path / name / "train.rec").read_bytes()[:-50])
        assert add_source(project, str(tmp_path / name / "train.rec")).stats.new_person_count == 1
    run_collect()
    assert get_outcomes_by_file(project) == {"0": "stored", "1": "truncated"}
    (tmp_path / "a/train.idx").unlink()
    with pytest.raises(FacemillError, match=r"train\.idx"):
        add_source(project, str(tmp_path / "a"))


@pytest.mark.parametrize("kind", ["takeout", "webdataset"])
def test_sidecar_is_read_up_to_size_limit(project, tmp_path, kind):
    import_roster_text(project, "name\nAnn\n")
    extension, text = (".jpg.json", make_sidecar("", "Ann")) if kind == "takeout" else (".txt", b"Ann")
    sidecars = {f"{extra}{extension}": text.ljust(filesystem.MAX_SIDECAR_BYTES + extra) for extra in (0, 1)}
    result = add_source(
        project, str(write_file_tree(tmp_path / "in", {"0.jpg": None, "1.jpg": None} | sidecars)), kind=kind
    )
    assert list_file_labels(project) == [("0.jpg", "Ann"), ("1.jpg", "")]
    assert f"1{extension} is left out: the file is over the size limit" in result.notes[0]


def test_takeout_matches_irregular_sidecar_names(project, add_directory):
    emoji_name = "\N{PARTY POPPER}" * 30 + ".jpg"
    photos = ["Picnic.jpg", "Picnic-edited.jpg", "IMG(1).jpg", "IMG.jpg", emoji_name, "clip.jpg"]
    sidecars = {
        "Picnic.supplemental-metadata.json": make_sidecar("Picnic.jpg", "Ann"),
        "IMG.JPG(1).json": make_sidecar("IMG.JPG", "Bo"),
        "IMG.JPG.json": make_sidecar("IMG.JPG", "Cy"),
        f"{emoji_name[:23]}.json": make_sidecar(emoji_name, "Dee"),
        "clip.json": make_sidecar("clip.mp4", "Eve"),
    }
    add_directory(dict.fromkeys(photos) | sidecars)
    assert list_file_labels(project) == sorted(zip(photos, ["Ann", "Ann", "Bo", "Cy", "Dee", ""], strict=True))
