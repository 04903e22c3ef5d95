"""The protocol readers, on published or small lists over empty files, with synthetic embeddings."""

import json
import pickle
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.errors import FacemillError
from curation.faces.embedding.embedders import normalize_vectors
from tests.support import requirements
from trainer.evaluation import identification, protocols
from trainer.evaluation.embedding_provider import MaskMode
from trainer.evaluation.protocols import base
from trainer.evaluation.protocols.pair_list import get_person_from_directory, get_person_from_filename


def load_benchmark(pairs=None, images=None, **options):
    return protocols.read_benchmark(base.BenchmarkConfig(pairs=pairs, images=images, **options))


def write_lines(file, *lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))
    return file


def create_empty_files(root, names):
    for path in {root / name for name in names}:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return root


def make_vector(key):
    return normalize_vectors(np.random.default_rng(zlib.crc32(str(key).encode())).normal(size=64))


def make_embed_function(get_person, embedded_views=None):
    """Return an `EmbedFunction` that gives each person one vector, and appends its inputs to `embedded_views`."""

    def embed_views(views):
        (embedded_views if embedded_views is not None else []).extend(views)
        for start in range(0, len(views), 7):
            yield np.stack([make_vector(get_person(view.path)) for view in views[start : start + 7]])

    return embed_views


def check_folds(benchmark, pairs_per_class, person):
    assert (
        np.bincount(benchmark.folds[benchmark.is_same]).tolist()
        == np.bincount(benchmark.folds[~benchmark.is_same]).tolist()
        == [pairs_per_class] * 10
    )
    return benchmark.compute_metrics(make_embed_function(person), MaskMode.NONE)


def test_lfw_reads_published_list(tmp_path):
    file = requirements.require_shared_path("protocols/lfw/pairs.txt")
    rows = [line.split() for line in file.read_text().splitlines()[1:]]
    photos = [side for row in rows for side in ((row[0], row[1]), (row[-2] if len(row) > 3 else row[0], row[-1]))]
    benchmark = load_benchmark(
        file, create_empty_files(tmp_path, (f"{name}/{name}_{int(n):04}.jpg" for name, n in photos)), far=(1e-3,)
    )
    result = check_folds(benchmark, 300, get_person_from_directory)
    assert (len(benchmark.views), result.pairs, result.headline[1].value) == (7701, 6000, 1)
    assert result.measures["TAR at FAR 1e-3"].value == 1

    def embed_with_missing_face(views):  # which leaves under the 3,000 different-person pairs that 1e-3 takes
        missing_view = benchmark.views[benchmark.first_indices[~benchmark.is_same][0]]
        yield np.stack(
            [
                make_vector(get_person_from_directory(view.path)) * (np.nan if view == missing_view else 1)
                for view in views
            ]
        )

    for far in ((), (1e-3,)):
        assert (
            benchmark.compute_metrics(embed_with_missing_face, MaskMode.NONE, far).measures["TAR at FAR 1e-3"].value
            > 0.99
        )


def test_cplfw_reads_published_list(tmp_path):
    file = requirements.require_shared_path("protocols/cplfw/pairs_CPLFW.txt")
    benchmark = load_benchmark(
        file, create_empty_files(tmp_path, (line.split()[0] for line in file.read_text().splitlines()[1:]))
    )
    assert check_folds(benchmark, 300, get_person_from_filename).headline[1].value > 0.999
    assert benchmark.folds[[299, 300, 3000, 5999]].tolist() == [0, 1, 0, 9]


def test_cfp_reads_published_list(tmp_path):
    root = requirements.require_shared_path("protocols/cfp")
    listed_paths = [
        line.split()[1] for pose in "FP" for line in (root / f"Pair_list_{pose}.txt").read_text().splitlines()
    ]
    benchmark = load_benchmark(
        root / "Pair_list_F.txt",
        create_empty_files(tmp_path, (name.removeprefix("../Data/Images/") for name in listed_paths)),
    )
    assert check_folds(benchmark, 350, lambda path: path.parts[-3]).headline[1].value == 1
    assert [
        benchmark.views[side[0]].path.parts[-3:] for side in (benchmark.first_indices, benchmark.second_indices)
    ] == [
        ("001", "frontal", "05.jpg"),
        ("001", "profile", "01.jpg"),
    ]


@pytest.fixture
def flat_directory(tmp_path):
    return create_empty_files(
        tmp_path / "photos", (f"{name}_000{n}.jpg" for name in ("Ann_A", "Bo") for n in (1, 2, 3))
    )


PAIRS = [
    ("Ann_A_0001", "Ann_A_0002", 1),
    ("Bo_0001", "Bo_0003", 2),
    ("Bo_0001", "Ann_A_0001", 0),
    ("Bo_0002", "Ann_A_0003", 0),
]
CALFW = [f"{name}.jpg {label}" for *pair, label in PAIRS for name in pair]
PATHS = [f"{one}.jpg\t{other}.jpg\t{min(label, 1)}" for one, other, label in PAIRS]


def test_calfw_treats_nonzero_label_as_same_person(flat_directory, tmp_path):
    benchmark = load_benchmark(write_lines(tmp_path / "pairs_CALFW.txt", *CALFW), flat_directory)
    assert (benchmark.is_same.tolist(), set(benchmark.people)) == ([True, True, False, False], {"Ann_A", "Bo"})


@pytest.mark.parametrize(
    "lines",
    [PATHS, ["My pairs", "first;second;same", "", *(line.replace("\t", ";").replace("jpg", "PNG") for line in PATHS)]],
)
def test_paths_reads_list_with_any_separator(flat_directory, tmp_path, lines):
    benchmark = load_benchmark(write_lines(tmp_path / "pairs.txt", *lines), flat_directory, protocol="paths")
    assert (benchmark.is_same.tolist(), benchmark.views[benchmark.second_indices[1]].path.name) == (
        [True, True, False, False],
        "Bo_0003.jpg",
    )


def test_find_photo_ignores_case_and_unicode_form(tmp_path):
    root = create_empty_files(tmp_path / "photos", [f"Zoe\u0308/{number}.jpg" for number in (1, 2)])
    rows = [f"zo\u00eb/1.jpg zo\u00eb/2.png {label}.000e+00" for label in (1, 1, 0, 0)]
    benchmark = load_benchmark(write_lines(tmp_path / "pairs.txt", "```", *rows, "```"), root, protocol="paths")
    assert [view.path for view in benchmark.views] == sorted(root.glob("*/*"))
    assert benchmark.is_same.tolist() == [True, True, False, False]


def test_sllfw_infers_labels_from_directories(tmp_path):
    names = [f"{name[:-5]}/{name}.jpg" for *pair, _ in PAIRS for name in pair]
    benchmark = load_benchmark(
        write_lines(tmp_path / "pair_SLLFW.txt", *names), create_empty_files(tmp_path / "lfw", names)
    )
    assert benchmark.is_same.tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (CALFW[:-1], {"protocol": "calfw"}, "two lines a pair"),
        (CALFW[1:-1], {"protocol": "calfw"}, "Line 4 .* labels differ"),
        (CALFW, {"protocol": "ytf"}, "Line 1 .* must be like"),
        ([], {"protocol": "sllfw"}, "has no row like"),
        ([*PATHS, "Bo_0001.jpg Cy.jpg 0"], {}, "Line 5 .* needs .*Cy.jpg"),
        (["Bo_0001.jpg Bo_0002.jpg yes", *PATHS], {}, "Line 1 .* must be like"),
        ([*PATHS, "Bo_0001.jpg ../pairs.txt 0"], {}, "not inside"),
        ([*PATHS, "Bo_0001.jpg Bo_0002.jpg 2"], {}, "Write 1 for one person"),
        (PATHS[:3], {}, "at least 2 of each"),
        (PATHS, {"far": (0.01,)}, "takes at least 300"),
        (PATHS, {"shots": 3}, "takes no --shots"),
        (PATHS, {"protocol": "agedb"}, "no protocol 'agedb'"),
    ],
)
def test_read_benchmark_rejects_invalid_list(flat_directory, tmp_path, lines, options, message):
    with pytest.raises(FacemillError, match=message):
        load_benchmark(write_lines(tmp_path / "pairs.txt", *lines), flat_directory, **{"protocol": "paths"} | options)


@pytest.mark.parametrize(
    ("mask_mode", "bare", "masked"), [(MaskMode.NONE, 6, 0), (MaskMode.ONE, 3, 4), (MaskMode.BOTH, 0, 6)]
)
def test_compute_metrics_embeds_each_view_once(flat_directory, tmp_path, mask_mode, bare, masked):
    benchmark = load_benchmark(write_lines(tmp_path / "pairs.txt", *PATHS), flat_directory, protocol="paths")
    embedded_views = []
    benchmark.compute_metrics(make_embed_function(get_person_from_filename, embedded_views), mask_mode)
    assert sorted(view.mask for view in embedded_views) == [False] * bare + [True] * masked


def test_assign_groups_reads_roster(flat_directory, tmp_path):
    file = write_lines(tmp_path / "pairs.txt", *PATHS)
    benchmark = load_benchmark(
        file,
        flat_directory,
        protocol="paths",
        groups=write_lines(tmp_path / "a.csv", "Name;Group", "ann a;Asian", "Bo;Indian"),
    )
    assert benchmark.groups == ["Asian", "Indian", "", ""]
    with pytest.raises(FacemillError, match="none of the test's people"):
        load_benchmark(
            file, flat_directory, protocol="paths", groups=write_lines(tmp_path / "b.csv", "name,group", "Cy,Asian")
        )


def test_rfw_reports_accuracy_per_group(tmp_path):
    for group in ("African", "Asian"):
        people = [f"m.{group}{n}" for n in range(20)]
        create_empty_files(tmp_path / "data" / group, (f"{p}/{p}_000{n}.jpg" for p in people for n in (1, 2)))
        rows = [f"{p}\t1\t2" for p in people] + [f"{p}\t1\t{people[n - 1]}\t2" for n, p in enumerate(people)]
        write_lines(tmp_path / f"txts/{group}/{group}_pairs.txt", *rows)
    write_lines(
        tmp_path / "txts/Asian/Asian_lmk.txt", "/Asian/m.Asian0/m.Asian0_0001.jpg\t0\t" + "\t".join("1234567890")
    )
    benchmark = load_benchmark(tmp_path / "txts", tmp_path / "data")
    assert [view.points for view in benchmark.views if view.points] == [(1, 2, 3, 4, 5, 6, 7, 8, 9, 0)]

    def embed_views(views):
        yield normalize_vectors(
            np.stack(
                [
                    make_vector(get_person_from_directory(v.path))
                    + 3 * make_vector(0) * ("African" in v.path.name)
                    + make_vector(v.path.name) * ("Asian" in v.path.name)
                    for v in views
                ]
            )
        )

    result = benchmark.compute_metrics(embed_views, MaskMode.NONE)
    assert result.measures["accuracy, African"].value == 1
    assert result.measures["accuracy, Asian"].value > 0.9
    assert result.headline[1].value < 0.8  # no one threshold suits both
    assert [row["pairs"] for row in result.groups] == [20] * 4
    assert max(row["rate"] for row in result.groups) > 0.8


def test_ytf_averages_frames_and_uses_corrected_labels(tmp_path):
    root = create_empty_files(
        tmp_path / "frames", (f"{p}/{v}/{v}.{n}.jpg" for p in "AB" for v in (1, 2) for n in (7, 8))
    )
    write_lines(root / "A.labeled_faces.txt", r"A\1\1.7.jpg,0,100,50,20,40,0.0,1")
    rows = ["1, 1, A/1, A/2, 1, 1", "1, 2, A/1, B/1, 1, 0", "2, 1, B/1, B/2, 1, 1", "2, 2, B/2, A/2, 0, 0"]
    benchmark = load_benchmark(
        write_lines(tmp_path / "splits_corrected.txt", "split number, pair number, first, second, same", *rows), root
    )
    assert (benchmark.is_same.tolist(), benchmark.folds.tolist()) == ([True, False, True, False], [1, 1, 2, 2])
    assert [view.box for view in benchmark.views[:2]] == [(90, 30, 110, 70), None]
    one, other = (normalize_vectors(make_vector(f"{video}.7") + make_vector(f"{video}.8")) for video in (1, 2))
    assert benchmark.compute_scores(make_embed_function(lambda path: path.stem), MaskMode.NONE)[0] == pytest.approx(
        one @ other, abs=1e-6
    )


ENCODED_IMAGES = [bytes([200, n % 7]) for n in range(40)]
SAME = [True, False] * 10
PYTHON_2_PICKLE = b"\x80\x02](" + b"".join(b"U\x02" + p for p in ENCODED_IMAGES) + b"e](" + b"\x88\x89" * 10 + b"e\x86."
ARRAYS = [np.frombuffer(image, np.uint8)[:, None] for image in ENCODED_IMAGES]


@pytest.mark.parametrize(
    "data",
    [
        PYTHON_2_PICKLE,
        *(pickle.dumps((ENCODED_IMAGES, SAME), protocol) for protocol in (2, 4)),
        *(pickle.dumps((ARRAYS, np.array(SAME)), protocol) for protocol in (2, 4, 5)),
        pickle.dumps([ENCODED_IMAGES, list(np.array(SAME, int))]),
    ],
    ids=range(7),
)
def test_bin_reads_every_pickle_protocol(tmp_path, data):
    (file := tmp_path / "lfw.bin").write_bytes(data)
    benchmark = load_benchmark(file)
    assert (benchmark.is_same.tolist(), benchmark.folds.tolist()) == (SAME, [n // 2 for n in range(20)])
    assert [benchmark.views[index].data for index in benchmark.second_indices] == ENCODED_IMAGES[1::2]


def test_bin_executes_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (file := tmp_path / "lfw.bin").write_bytes(pickle.dumps(([Touch()], [])))
    with pytest.raises(FacemillError, match=r"would run _?io\.open"):
        load_benchmark(file)
    assert not (tmp_path / "touched").exists()


@given(st.integers(0, len(PYTHON_2_PICKLE) - 1), st.binary(max_size=6))
def test_bin_reads_or_rejects_damaged_pack(tmp_path_factory, index, inserted_bytes):
    (file := tmp_path_factory.getbasetemp() / "damaged.bin").write_bytes(
        PYTHON_2_PICKLE[:index] + inserted_bytes + PYTHON_2_PICKLE[index + 1 :]
    )
    try:
        outcome = len(load_benchmark(file).is_same)
    except FacemillError as error:
        outcome = str(file) in str(error)
    assert outcome in (True, 20)


@pytest.fixture
def ijb(tmp_path):
    """Eight people, each with a gallery template (ids from 100) and a probe (from 200) of two frames and a photo."""
    rows = [(100 + p, p, 1) for p in range(8)] + [
        (200 + p, m, s) for p in range(8) for m, s in ((7, 1), (7, 0.5), (9, 0.8))
    ]
    names, meta = [f"{template % 100}_{n}.jpg" for n, (template, *_) in enumerate(rows)], tmp_path / "meta"
    create_empty_files(tmp_path / "loose_crop", names)
    write_lines(
        meta / "ijbc_face_tid_mid.txt", *(f"{name} {t} {m}" for name, (t, m, _) in zip(names, rows, strict=True))
    )
    write_lines(
        meta / "ijbc_name_5pts_score.txt", *(f"{n} {'46.06 ' * 10}{row[2]}" for n, row in zip(names, rows, strict=True))
    )
    for name, start, people in (
        ("gallery_G1", 100, range(4)),
        ("gallery_G2", 100, range(4, 8)),
        ("probe_mixed", 200, range(8)),
    ):
        write_lines(
            meta / f"ijbc_1N_{name}.csv",
            "TEMPLATE_ID,SUBJECT_ID,FILENAME",
            *(f"{start + p},{p},a.jpg" for p in [*people] * 2),
        )
    pairs = (f"{100 + a} {200 + b} {int(a == b)}" for a in range(8) for b in range(8))
    return write_lines(meta / "ijbc_template_pair_label.txt", *pairs)


def test_ijb_pools_media_then_templates(ijb):
    (pooled,), _ = load_benchmark(ijb).templates.embed_templates(
        make_embed_function(lambda path: path.stem), np.array([8]), np.array([False])
    )
    assert pooled == pytest.approx(
        normalize_vectors((make_vector("0_8") + 0.5 * make_vector("0_9")) / 2 + 0.8 * make_vector("0_10")), abs=1e-6
    )


def test_ijb_searches_merged_and_separate_galleries(ijb):
    def embed_views(views):  # the first probe is nearer to someone in the other gallery than to its own person
        is_near_impostor = [view.path.name in ("0_8.jpg", "0_9.jpg", "0_10.jpg") for view in views]
        embedded_views.extend(views)
        yield normalize_vectors(
            np.stack(
                [
                    make_vector(get_person_from_filename(v.path)) + 2 * n * make_vector(5)
                    for v, n in zip(views, is_near_impostor, strict=True)
                ]
            )
        )

    embedded_views = []
    result = load_benchmark(ijb.parent).compute_metrics(embed_views, MaskMode.ONE)
    values = {name: measure.value for name, measure in result.measures.items()}
    assert (result.pairs, values["TAR at FAR 1e-1"], values["rank-1"], values["rank-1, galleries apart"]) == (
        64,
        1,
        7 / 8,
        1,
    )
    assert [view.mask for view in embedded_views] == [False] * 8 + [True] * 24


@pytest.mark.parametrize(("line", "message"), [("100 999 0", "template 999"), ("100 x", "must be like")])
def test_ijb_rejects_invalid_pair_list(ijb, line, message):
    ijb.write_text(ijb.read_text() + line)
    with pytest.raises(FacemillError, match=message):
        load_benchmark(ijb)


def test_megaface_applies_published_noise_lists(tmp_path, monkeypatch):
    probes = [f"Aaron Eckhart/Aaron Eckhart_{n}.png" for n in (1, 2, 3, 136)] + ["Bo/Bo_1.png", "Bo/Bo_2.png"]
    distractor_paths = [f"1/{n}/0.jpg" for n in range(20)] + ["375/37531198@N00/4174611825_0.jpg"]
    probe_list = write_lines(
        tmp_path / "facescrub_features_list.json", json.dumps({"path": probes, "id": [p[0] for p in probes]})
    )
    options = {
        "distractors": write_lines(
            tmp_path / "megaface_features_list.json_21_1", json.dumps({"path": distractor_paths})
        ),
        "distractor_images": create_empty_files(tmp_path / "megaface", distractor_paths),
    }
    images = create_empty_files(tmp_path / "facescrub", probes)

    def embed_views(views):  # the noisy probe is a stranger, and the noisy distractor is Bo
        people = [
            {"Aaron Eckhart_136": "?", "4174611825_0": "Bo"}.get(v.path.stem, get_person_from_directory(v.path))
            for v in views
        ]
        noise_vectors = [make_vector(v.path.name) * 0.3 * (v.path.suffix == ".png") for v in views]
        yield normalize_vectors(np.stack([make_vector(person) for person in people]) + noise_vectors)

    raw = load_benchmark(probe_list, images, **options).compute_metrics(embed_views, MaskMode.NONE)
    refined = load_benchmark(
        probe_list, images, **options, noise=requirements.require_shared_path("protocols/megaface")
    ).compute_metrics(embed_views, MaskMode.NONE)
    assert (raw.pairs, raw.headline[1].value, refined.pairs, refined.headline[1].value) == (14, 6 / 14, 8, 1)
    monkeypatch.setattr(identification, "MAX_IMPOSTOR_SCORES", 63)
    with pytest.raises(FacemillError, match=r"--far must be under 0\.5 here"):
        load_benchmark(probe_list, images, **options, far=(0.1, 0.5))
    with pytest.raises(FacemillError, match="not one of MegaFace's lists"):
        load_benchmark(write_lines(probe_list, '{"path": ["a.png"], "id": []}'), images, **options)


def test_few_shot_samples_episodes_as_in_paper(tmp_path):
    benchmark = load_benchmark(
        images=create_empty_files(tmp_path, (f"{p}/{n}.jpg" for p in range(90) for n in range(12 - 5 * (p > 84)))),
        protocol="few-shot",
    )
    assert len({tuple(episode.queries) for episode in benchmark.episodes}) == 10
    for episode in benchmark.episodes:
        assert (episode.supports.shape, len({*episode.supports.ravel(), *episode.queries})) == ((80, 10), 960)
    assert (
        benchmark.compute_metrics(make_embed_function(get_person_from_directory), MaskMode.ONE).measures["F1"].value
        == 1
    )
    assert (
        benchmark.compute_metrics(make_embed_function(lambda path: path.parts[-2:]), MaskMode.NONE).headline[1].value
        < 0.04
    )
    with pytest.raises(FacemillError, match=r"needs 86 people .* has 85"):
        load_benchmark(images=tmp_path, protocol="few-shot", people=86)
