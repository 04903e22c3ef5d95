import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from curation.enums import Reason
from curation.errors import FacemillError
from curation.masks.batch import directories
from curation.masks.settings import MaskSettings, Recipe
from tests.support.face_photos import read_pixels

pytestmark = pytest.mark.usefixtures("yunet")


def mask_files(source, target, seed=0, **options):
    """Return the results by input file name."""
    results = directories.mask_files(source, target, Recipe(MaskSettings(), seed), **options)
    return {result.source.name: result for result in results}


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def input_directory(tmp_path, orl_paths):
    subdirectory = tmp_path / "in" / "Zoë [1]"
    subdirectory.mkdir(parents=True)
    for name, path in zip(("a.pgm", "a.png", "b.JPG"), orl_paths, strict=False):
        Image.open(path).save(subdirectory / name)
    return tmp_path / "in"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_mask_command_keeps_paths_and_reports_every_file(facemill, input_directory, output_directory):
    Image.new("RGB", (200, 200), "grey").save(input_directory / "wall.png")
    (input_directory / "empty.jpg").touch()
    (input_directory / "notes.txt").write_text("not a photo")
    (input_directory / ".DS_Store").write_text("hidden")
    (input_directory / "broken.jpg").symlink_to("absent")
    (input_directory / "loop").symlink_to(".")
    lines = facemill("mask", input_directory, output_directory, "--json", "--style", "N95").stdout.splitlines()
    assert {row["origin"].rsplit("/")[-1]: (row["masks"], row["reason"]) for row in map(json.loads, lines)} == {
        **dict.fromkeys(("a.pgm", "a.png", "b.JPG"), (1, None)),
        "wall.png": (0, "no_face"),
        "empty.jpg": (0, "empty"),
        "notes.txt": (0, "not_an_image"),
        "broken.jpg": (0, "missing"),
    }
    assert set(read_tree(output_directory)) == {"Zoë [1]/a.pgm.png", "Zoë [1]/a.png", "Zoë [1]/b.JPG"}


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--style", "gas"), "surgical"), (("--colour", "x"), "not a colour"), (("--texture", "no.png"), "no.png")],
)
def test_mask_command_rejects_invalid_option_before_writing(
    facemill, input_directory, output_directory, options, message
):
    assert message in facemill("mask", input_directory, output_directory, *options, code=1).stderr
    assert not output_directory.exists()


def test_mask_files_resumes_and_rewrites_for_new_seed(input_directory, output_directory):
    results = mask_files(input_directory, output_directory)
    expected_files = read_tree(output_directory)
    inode = results["a.png"].output.stat().st_ino
    results["b.JPG"].output.unlink()
    assert mask_files(input_directory, output_directory) == results
    assert read_tree(output_directory) == expected_files
    assert results["a.png"].output.stat().st_ino == inode
    mask_files(input_directory, output_directory, seed=1)
    assert all(data != expected_files[name] for name, data in read_tree(output_directory).items())


def test_mask_files_writes_same_private_output_with_workers(input_directory, tmp_path, monkeypatch):
    mask_files(input_directory, tmp_path / "serial")
    monkeypatch.setattr(directories, "_BYTES_PER_WORKER", 1)
    monkeypatch.setattr(directories.worker_process, "count_cpus", lambda: 2)
    mask_files(input_directory, tmp_path / "parallel")
    assert read_tree(tmp_path / "serial") == read_tree(tmp_path / "parallel")
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("serial", "parallel")] == [0, 0]


def test_mask_files_never_overwrites_user_files(input_directory, output_directory):
    shutil.copytree(input_directory, output_directory)
    original_files = read_tree(input_directory)
    with pytest.raises(FacemillError, match="also the input"):
        mask_files(input_directory, input_directory / "Zoë [1]" / "..")
    with pytest.raises(FacemillError, match="did not write it"):
        mask_files(input_directory, output_directory)
    assert read_tree(input_directory) == original_files
    assert original_files.items() <= read_tree(output_directory).items()


def test_mask_files_keeps_masked_photo_that_is_its_own_output(input_directory, output_directory):
    masked_path = mask_files(input_directory, output_directory)["b.JPG"].output
    expected_files = read_tree(output_directory)
    with pytest.raises(FacemillError, match="also the input"):
        mask_files(masked_path, masked_path.parent)
    assert read_tree(output_directory) == expected_files


def test_mask_files_ignores_caption_when_naming_output(orl_paths, tmp_path, output_directory):
    shutil.copy(orl_paths[0], tmp_path / "a.pgm")
    (tmp_path / "a.txt").write_text("a caption")
    assert mask_files(tmp_path, output_directory)["a.pgm"].output == output_directory / "a.png"


def test_mask_files_excludes_output_directory_inside_input(input_directory):
    first_results = mask_files(input_directory, input_directory / "out")
    assert mask_files(input_directory, input_directory / "out") == first_results


def test_mask_files_skips_masked_faces_and_creates_no_directory(input_directory, tmp_path):
    mask_files(input_directory, tmp_path / "once")
    results = mask_files(tmp_path / "once", tmp_path / "twice")
    assert {result.reasons for result in results.values()} == {(Reason.ALREADY_MASKED,)}
    assert not (tmp_path / "twice").exists()


def test_mask_files_preserves_pixels_above_mask(lfw_paths, tmp_path):
    source = lfw_paths[0]
    mask_files(source, tmp_path / "a.jpg")
    mask_files(source, tmp_path, lossless=True)
    expected = read_pixels(source)[:90].astype(int)
    assert np.array_equal(read_pixels(tmp_path / f"{source.stem}.png")[:90], expected)
    assert np.abs(read_pixels(tmp_path / "a.jpg")[:90] - expected).mean() < 0.3


def test_mask_files_applies_orientation_and_drops_exif(lfw_paths, tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "A. Photographer"})
    Image.open(lfw_paths[0]).crop((0, 0, 220, 250)).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    assert mask_files(tmp_path / "a.jpg", tmp_path / "b.jpg")["a.jpg"].mask_count == 1
    with Image.open(tmp_path / "b.jpg") as image:
        assert image.size == (220, 250)
        assert dict(image.getexif()) == {}


def test_mask_files_masks_99_percent_of_portraits(lfw_paths, tmp_path, output_directory):
    for path in lfw_paths[:100]:
        shutil.copy(path, tmp_path)
    assert sum(result.output is not None for result in mask_files(tmp_path, output_directory).values()) >= 99
