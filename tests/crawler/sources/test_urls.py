import hashlib

import pytest

from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources.urls import _parse_headerless_line
from tests.support.http_server import (
    get_outcomes_by_file,
    import_roster_text,
    list_annotations,
    list_file_labels,
    list_tag_rows,
    make_photo_bytes,
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("http://a/w_1,h_2/b.jpg", ("http://a/w_1,h_2/b.jpg", None)),
        ("http://a/b?crop=faces,edges", ("http://a/b?crop=faces,edges", None)),
        ("http://a/my photo.jpg", ("http://a/my photo.jpg", None)),
        ("http://a/Press Photo 2.jpg?w=800", ("http://a/Press Photo 2.jpg?w=800", None)),
        ("http://a/Press Photo 2.jpg?w=800 Ann Lee", ("http://a/Press Photo 2.jpg?w=800", "Ann Lee")),
        ("http://a/Press Photo 2.jpg?w=800\tAnn", ("http://a/Press Photo 2.jpg?w=800", "Ann")),
        ("http://a/Press Photo?id=2", ("http://a/Press Photo?id=2", None)),
        ("http://a/b.jpg\tAnn Lee", ("http://a/b.jpg", "Ann Lee")),
        ("http://a/b.jpg, Ann", ("http://a/b.jpg", "Ann")),
        ("http://a/b.jpg,Ann Lee", ("http://a/b.jpg", "Ann Lee")),
        ("http://a/b.jpg;Ann", ("http://a/b.jpg", "Ann")),
        ("http://a/b.tiff,Ann", ("http://a/b.tiff", "Ann")),
        ('http://a/b.jpg,"Lee, Ann"', ("http://a/b.jpg", "Lee, Ann")),
        ("http://a/b.jpg  # the best", ("http://a/b.jpg", None)),
    ],
)
def test_parse_headerless_line_splits_url_and_name(line, expected):
    row = _parse_headerless_line(line)
    assert (row["url"], row.get("person")) == expected


def test_url_list_stores_metadata_and_skips_untagged_rows(project, server, run_collect, tmp_path):
    import_roster_text(project, "name\nZoë Day\n")
    digest = hashlib.md5(make_photo_bytes("/a.jpg")).hexdigest()
    (tmp_path / "list.tsv").write_text(
        "URL\tperson\tTEXT\tlicence\tauthor\tmd5\n"
        f"{server.url}/a.jpg\tAnn; Bo\t\tCC0\tCy\t{digest.upper()}\n"
        f"{server.url}/b.jpg\t\tZoe Day at home\n"
        f"{server.url}/c.jpg\t\tA stranger\n"
        f"{server.url}/d.jpg\tAnn\t\t\t\t{digest}\n"
    )
    source = add_source(project, str(tmp_path / "list.tsv"), license="CC BY 4.0", allow_hosts=["127.0.0.0/8"])
    run_collect()
    manage.retry_failures(project, source.source_id)
    run_collect()
    assert [(row.name, row.license, row.author, row.reason) for row in list_tag_rows(project)] == [
        ("Ann", "CC0", "Cy", None),
        ("Bo", "CC0", "Cy", None),
        ("Zoë Day", "CC BY 4.0", None, None),
        (None, "CC BY 4.0", None, "untagged"),
        ("Ann", "CC BY 4.0", None, "wrong_hash"),
    ]
    assert list_tag_rows(project)[0].fetched_at
    assert not server.list_requests("/c.jpg")
    import_roster_text(project, "name\nA Stranger\n")
    run_collect()
    assert get_outcomes_by_file(project)["c.jpg"] == "stored"


def test_url_list_splits_names_at_semicolon_outside_roster_names(project, server, tmp_path):
    import_roster_text(project, "name\nLee; Ann\n")
    cells = {"a": "lee; ann", "b": "Bo O&#39;Day", "c": "Cy; Dee"}
    lines = [f"{server.url}/{stem}\t{cell}\n" for stem, cell in cells.items()]
    (tmp_path / "urls.tsv").write_text("url\tperson\n" + "".join(lines))
    [note] = add_source(project, str(tmp_path / "urls.tsv")).notes
    assert list_file_labels(project) == [("a", "Lee; Ann"), ("b", "Bo O'Day"), ("c", "Cy"), ("c", "Dee")]
    assert note.startswith("Line 4 of urls.tsv is read as 2 people")


def test_url_list_skips_row_with_invalid_name(project, server, run_collect, tmp_path):
    cells = {"a": "x" * 200, "b": "x" * 201, "c": "_"}
    lines = [f"{server.url}/{stem}.jpg,{cell}\n" for stem, cell in cells.items()]
    (tmp_path / "urls.csv").write_text("url,name\n" + "".join(lines))
    add_source(project, str(tmp_path / "urls.csv"), allow_hosts=[server.host])
    run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "stored", "b.jpg": "untagged", "c.jpg": "untagged"}
    assert not server.list_requests("/b") + server.list_requests("/c")


def test_url_list_limits_url_length_in_utf8_bytes(project, server, add_urls):
    letters = "".join(chr(0x4E00 + number * 7919 % 20_000) for number in range(2_000))
    add_urls(f"/{letters}", f"/{letters[:800]}")
    assert [(row.status, len(row.origin.encode()) <= 2_600) for row in list_tag_rows(project)] == [
        ("pending", True),
        ("failed", True),
    ]


@pytest.mark.parametrize(
    ("template", "algorithm"),
    [
        ("name\timage_id\tface_id\turl\tbbox\tsha256\n|Ann Lee\t1\t1\t{url}\t2,3,20,21\t{digest}\n", "sha256"),
        ("# PubFig\n#\tperson\timagenum\turl\trect\tmd5sum\n|Ann Lee\t1\t{url}\t2,3,20,21\t{digest}\n", "md5"),
    ],
)
def test_url_list_uses_boxes_and_checksums_of_public_lists(project, server, run_collect, tmp_path, template, algorithm):
    header, line = template.split("|")
    digest = hashlib.new(algorithm, make_photo_bytes("/a.jpg")).hexdigest()
    lines = [line.format(url=f"{server.url}/{name}", digest=digest) for name in ("a.jpg", "b.jpg")]
    (tmp_path / "list.txt").write_text(header + "".join(lines))
    add_source(project, str(tmp_path / "list.txt"), allow_hosts=[server.host])
    run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "stored", "b.jpg": "wrong_hash"}
    assert {(entry.label, entry.box) for entry in list_annotations(project)} == {("Ann Lee", (2, 3, 20, 21))}
