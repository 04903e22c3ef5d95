import hashlib
import json
import shutil

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources import label_columns, label_records
from crawler.sources.image_lookup import ListedImage, PathMapping, normalize_path
from curation.enums import SourceRole
from curation.errors import FacemillError
from tests.support.http_server import (
    get_outcomes_by_file,
    list_annotations,
    list_file_labels,
    list_person_rows,
    make_photo_bytes,
    write_file_tree,
)

FILES = dict.fromkeys(["a.jpg", "my b.jpg", "c.jpg"])
NAMES = [("a.jpg", "Ann Lee"), ("c.jpg", "Bo"), ("my b.jpg", "Ann Lee")]
NUMBERS = [("a.jpg", "7"), ("c.jpg", "12"), ("my b.jpg", "7")]
ROWS = [("a.jpg", "Ann Lee"), ("my b.jpg", "Ann Lee"), ("c.jpg", "Bo")]


@pytest.fixture
def add_labels(project, tmp_path):
    """Writes `files` under `tmp_path/images` and `content` as a label file, and adds it."""

    def add_labels(content, name="labels.txt", files=FILES, **options):
        images = write_file_tree(tmp_path / "images", files)
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return add_source(project, str(tmp_path / name), **{"images": str(images)} | options)

    return add_labels


def list_tags(project):
    """Return sorted (file name, label) pairs."""
    return sorted((normalize_path(entry.path).rpartition("/")[2], entry.label) for entry in list_annotations(project))


def read_pairs(path):
    """Return the path and the label cell of each row, and the numbers of the skipped lines."""
    bad_lines = []

    def on_error(line_number, _):
        bad_lines.append(line_number)

    table = label_columns.open_table(path, next(label_records.iter_tables(path, None, on_error), iter(())))
    label_columns.infer_unnamed_columns(table, needs_label=True)
    return [
        (row[table.positions["path"]], row[table.positions["label"]]) for _, row in table.iter_rows(on_error)
    ], bad_lines


@pytest.mark.parametrize(
    "template",
    [
        "path,label\n|{path},{name}",
        "|{path},{name}",
        "|{path} {name}",
        "sep=,\nMy list,\n,\n|{path},{name}",
        '|"{path}" "{name}"',
        '# identities, "v2\n# path label\n|{path}  {name}',
        "3\nimage_id identity\n|{path} {name}",
        "|{name}\t{path}",
        "My list\n\nPerson;Notes;File Name\n|{name};x;{path};",
        ",filename,label\n|{index},{path},{name}",
        ",0,1\n|{index},{path},{name}",
        '"file","person"\n|"{index}","{path}","{name}"',
        "#\tperson\timagenum\tfile\n|{name}\t1\t{path}",
        "name,label\n|{path},{name}",
        "path,label,name\n|{path},{index},{name}",
        "|1\t{path}\t{name}",
        "|{index}\t{name}\t{path}",
        "|{path},{name},train",
    ],
)
def test_label_table_finds_path_and_label_columns(tmp_path, template):
    header, line = template.split("|")
    lines = [line.format(index=index, path=path, name=name) for index, (path, name) in enumerate(ROWS)]
    (tmp_path / "a.txt").write_text(header + "\r\n# a comment\r\n".join(lines))
    assert read_pairs(tmp_path / "a.txt") == (ROWS, [])


words = st.text("abcé", min_size=1, max_size=3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(words, words, words), min_size=1, max_size=5), st.sampled_from(" \t,;|"), st.booleans())
def test_label_table_round_trips_paths_and_names_with_spaces(tmp_path_factory, entries, separator, has_header):
    rows = [(f"{first} {second}/{third}.jpg", f"{second} {third}") for first, second, third in entries]
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text("\n".join(map(separator.join, [("path", "label")] * has_header + rows)), "utf-8")
    assert read_pairs(path) == (rows, [])


@pytest.mark.parametrize("extension", ["xlsx", "parquet", "jsonl", "json"])
def test_label_table_reads_other_formats(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    records = [{"image": name, "identity": int(label)} for name, label in NUMBERS]
    if extension == "xlsx":
        workbook = openpyxl.Workbook()
        for row in [("Faces",), (), ("image", "identity"), *(tuple(record.values()) for record in records)]:
            workbook.active.append(row)
        workbook.save(path)
    elif extension == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        path.write_text("\n".join(map(json.dumps, records)) if extension == "jsonl" else json.dumps(dict(NUMBERS)))
    assert read_pairs(path) == (NUMBERS, [])


@pytest.mark.parametrize("header", ["path,label", "url,person"])
def test_add_tags_flat_directory_from_csv_beside_it(project, run_collect, tmp_path, header):
    content = "\n".join([header, *map(",".join, ROWS)]).encode()
    root = write_file_tree(tmp_path / "in", FILES | {"labels.csv": content})
    with pytest.raises(FacemillError, match=r"facemill add .*labels.csv --images"):
        add_source(project, str(root))
    result = add_source(project, str(root / "labels.csv"))
    assert "People such as: Ann Lee, Bo" in str(result)
    assert run_collect().stored_count == 3
    assert list_file_labels(project) == NAMES


@pytest.mark.parametrize("is_zipped", [False, True])
def test_add_reads_celeba_with_partitions_and_boxes(project, add_labels, run_collect, tmp_path, is_zipped):
    side_tables = {
        "list_eval_partition.txt": b"000001.jpg 0\n000002.jpg 1\n000003.jpg 2\n",
        "list_bbox.txt": b"3\nimage_id x_1 y_1 width height\n000001.jpg    9  7 10 12\n000002.jpg 1 2 3 4\n",
    }
    write_file_tree(tmp_path, side_tables)
    files = {f"Img/img_celeba/00000{number}.png": None for number in (1, 2, 3)}
    options = {"join": [str(tmp_path / name) for name in side_tables]}
    if is_zipped:
        options["images"] = shutil.make_archive(tmp_path / "img", "zip", write_file_tree(tmp_path / "images", files))
    add_labels("000001.jpg 2880\n000002.jpg 2880\n000003.jpg 17\n", files=files, **options)
    assert run_collect().stored_count == 3
    assert [(entry.path, entry.label, entry.split, entry.box) for entry in list_annotations(project)] == [
        ("000001.jpg", "2880", "train", (9, 7, 19, 19)),
        ("000002.jpg", "2880", "val", (1, 2, 4, 6)),
        ("000003.jpg", "17", "test", None),
    ]


@pytest.mark.parametrize(
    "prefix",
    ["./", "C:\\Users\\me\\data\\", "/kaggle/input/faces/", "../images/", "images/", "{images}/", "file://{images}/"],
)
def test_add_maps_paths_written_elsewhere(project, add_labels, run_collect, tmp_path, prefix):
    prefix = prefix.format(images=tmp_path / "images")
    add_labels(f"{prefix}a.jpg,7.0\n{prefix}my b.jpg,7\n{prefix}c.jpg,1.2e+01\n")
    assert run_collect().stored_count == 3
    assert list_tags(project) == NUMBERS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("train/n01/a.jpg\ntrain/n02/b.jpg\n", ["n01", "n02"]),
        ('NAME_ID,X,Y,W,H\n"n01/a",1,2,3,4\n"n02/b",1,2,3,4\n', ["n01", "n02"]),
        ("file,label,split\nA.JPG,n01,train\nb.jpg,n02,train\n", ["n01", "n02"]),
        ("m.01 n01/a.jpg\nm.02 n02/b.jpg\n", ["m.01", "m.02"]),
    ],
)
def test_add_finds_files_in_split_and_person_directories(project, add_labels, run_collect, content, expected):
    add_labels(content, files=dict.fromkeys(["train/n01/a.jpg", "train/n02/b.jpg"]))
    assert run_collect().stored_count == 2
    assert [(entry.label, entry.split) for entry in list_annotations(project)] == [(name, "train") for name in expected]


def test_add_reports_paths_that_leave_images_directory(project, add_labels, run_collect, tmp_path):
    write_file_tree(tmp_path, {"private/x.jpg": None, "images-old/y.jpg": None, "images/a.jpg": None})
    (tmp_path / "images/linked").symlink_to(tmp_path / "private")
    outside_paths = ["../private/x.jpg", f"{tmp_path}/private/x.jpg", "d/../../images-old/y.jpg", "..\\private\\x.jpg"]
    result = add_labels("".join(f"{path},Ann\n" for path in [*FILES, *outside_paths, "linked/x.jpg", "gone.jpg"]))
    assert [note.split()[1] for note in result.notes if "is outside" in note] == ["4", "5", "6", "7"]
    assert "Not found" in result.notes[4]
    assert "Symbolic links lead outside" in result.notes[5]
    run_collect()
    assert get_outcomes_by_file(project) == dict.fromkeys([*FILES, "x.jpg"], "stored") | {"gone.jpg": "missing"}
    write_file_tree(tmp_path / "images", {"gone.jpg": None})
    assert run_collect().stored_count == 1


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["..", ".", "", "a", "in", "in2", "C:"]), max_size=6),
    st.sampled_from("/\\"),
    st.sampled_from(["Ann", "..", "../..", "/etc"]),
    st.sampled_from([PathMapping(), PathMapping("a/"), PathMapping("", "a/", "{label}/{path}")]),
)
def test_map_path_never_leaves_root(components, separator, label, mapping):
    path = mapping.map_path(ListedImage(normalize_path(separator.join([*components, "x.jpg"])), label, None), "/in")
    assert path is None or (not path.startswith("/") and ".." not in path.split("/"))


def test_add_reports_bad_rows_and_invents_nobody(project, add_labels):
    lines = ["path,label,split", "a.jpg,Ann,train", "my b.jpg,NaN,val", "c.jpg,train", "c.jpg,Lee, Bo,val", "Total,3,"]
    result = add_labels("\n".join([*lines, "c.jpg,1.5,val", "c.jpg,Bo,vla"]))
    assert [note.split()[1] for note in result.notes if note.startswith("Line")] == ["4", "5", "6", "7", "8"]
    assert list_file_labels(project) == [("a.jpg", "Ann"), ("my b.jpg", "")]
    assert [row.name for row in list_person_rows(project)] == ["Ann"]


def test_collect_verifies_checksums_of_label_file(project, add_labels, run_collect):
    digest = hashlib.sha256(make_photo_bytes("a.jpg")).hexdigest()
    add_labels(f"path,person,sha256\na.jpg,Ann,{digest.upper()}\nc.jpg,Ann,{digest}\nmy b.jpg,Ann,\n")
    run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "stored", "my b.jpg": "stored", "c.jpg": "wrong_hash"}


@pytest.mark.parametrize(
    ("columns", "values", "expected"),
    [
        ("width,height,xmin,ymin,xmax,ymax", "99,99,10,20,40,60", (10, 20, 40, 60)),
        ("x0,y0,x1,y1", "10,20,40,60", (10, 20, 40, 60)),
        ("FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT", "10.5,20,30,40", (10.5, 20, 40.5, 60)),
        ("bbox", '"[50, 20, 30, 40]"', (50, 20, 80, 60)),
        ("rect,height width", "10 20 40 60,80 100", (0.1, 0.25, 0.4, 0.75)),
        ("x,y,w,h", "10,n/a,30,40", None),
    ],
)
def test_add_reads_box_columns(project, add_labels, columns, values, expected):
    result = add_labels(f"path,label,{columns}\na.jpg,Ann,{values}\n")
    assert [entry.box for entry in list_annotations(project)] == [expected]
    assert bool(result.notes) == (expected is None)


@pytest.mark.parametrize(
    ("content", "name", "message", "options"),
    [
        ("a.jpg 7 1\nc.jpg 8 0\n", "a.txt", "--column label=", {"columns": ["label=2"]}),
        ("file,age,who\na.jpg,30,7\nc.jpg,40,8\n", "a.csv", "--column label=", {"columns": ["label=who"]}),
        ("a.jpg c.jpg 7\nc.jpg a.jpg 8\n", "a.txt", "--column path=", {"columns": ["path=1", "label=3"]}),
        ("path,label,split\na.jpg,7,0\nc.jpg,8,1\n", "a.csv", "--column split=", {"columns": ["split="]}),
        ("d/a.jpg\nd/c.jpg\n", "a.txt", "has no labels", {"role": SourceRole.UNLABELED}),
        ("a.jpg 0\nc.jpg 2\n", "list_eval_partition.txt", "--join", {"role": SourceRole.UNLABELED}),
        ("a.jpg,Müller\nc.jpg,Möller\n".encode("cp1252"), "a.csv", "--encoding", {"encoding": "cp1252"}),
    ],
)
def test_add_refuses_ambiguous_label_file_and_names_option(project, add_labels, content, name, message, options):
    write_file_tree(project.root.parent / "images/d", FILES)
    with pytest.raises(FacemillError, match=message):
        add_labels(content, name)
    assert manage.list_sources(project) == list_person_rows(project) == []
    stats = add_labels(content, name, **options).stats
    assert (stats.photo_count, len(stats.person_ids)) == (2, 0 if "role" in options else 2)


@pytest.mark.parametrize("files", [["x.jpg"], ["raw/a.jpg", "aligned/a.jpg"]])
def test_add_refuses_images_directory_without_one_match(add_labels, files):
    with pytest.raises(FacemillError, match="Give --images"):
        add_labels("a.jpg 1\n", files=dict.fromkeys(files))


def test_add_reads_every_sheet_with_paths(project, add_labels, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported today"])
    for row in ROWS:
        workbook.create_sheet().append(row)
    workbook.save(tmp_path / "a.xlsx")
    add_labels(None, "a.xlsx")
    assert list_file_labels(project) == NAMES
