"""Masks an image file or a directory tree, using every CPU core."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from curation.enums import Reason
from curation.errors import FacemillError, Unusable
from curation.files import atomic, walk
from curation.files.images import IMAGE_EXTENSIONS
from curation.masks.settings import JPEG_EXTENSIONS, Recipe
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes
from curation.runtime.progress import track_progress

_MAX_BATCH_SIZE = 100
_SIZE_SAMPLE_COUNT = 1000
"""The total input size is extrapolated from this many files."""
_BYTES_PER_WORKER = 3_000_000
"""Starting a worker costs about as much as masking this many bytes of photos."""

type _PathPair = tuple[Path, Path]
"""An input path and its output path."""


@dataclass(frozen=True, slots=True)
class MaskFileResult:
    """The outcome for one input file."""

    source: Path
    output: Path | None
    """None if the photo was skipped."""
    mask_count: int = 0
    reasons: tuple[Reason, ...] = ()
    """Why the photo was skipped, or else why each of its other faces got no mask."""
    detail: str = ""


@dataclass(frozen=True)
class _FilePlan:
    output_directory: Path
    file_count: int
    path_pairs: Iterator[_PathPair]
    """Built lazily, so that only the file names are held in memory."""


def mask_files(source: Path, target: Path, recipe: Recipe, lossless: bool = False) -> Iterator[MaskFileResult]:
    """Mask the file or directory `source` into `target`, and yield one result per input file, in order.

    A photo whose output already matches `recipe` is not masked again. With `lossless`, every output is a PNG.
    The output directory is created when the first output is written.
    """
    plan = _plan_files(source, target, lossless)
    process_batch = partial(_mask_batch, recipe, _compute_fingerprint(recipe), plan.output_directory)
    sampled_pairs = list(islice(plan.path_pairs, _SIZE_SAMPLE_COUNT))
    worker_count = _choose_worker_count(sampled_pairs, plan.file_count)
    batches = _iter_batches(chain(sampled_pairs, plan.path_pairs), plan.file_count, worker_count)
    with track_progress("Masking", plan.file_count) as advance:
        for results in map_in_processes(process_batch, batches, worker_count):
            yield from results
            advance(len(results))


def _choose_worker_count(sampled_pairs: list[_PathPair], file_count: int) -> int:
    sampled_bytes = sum(path.stat().st_size for path, _ in sampled_pairs if path.exists())
    estimated_bytes = sampled_bytes * file_count // len(sampled_pairs)
    return min(worker_process.count_cpus(), file_count, 1 + estimated_bytes // _BYTES_PER_WORKER)


def _iter_batches(
    path_pairs: Iterator[_PathPair], remaining_count: int, worker_count: int
) -> Iterator[list[_PathPair]]:
    """Yield shrinking batches: large ones are faster, and small ones at the end let the workers finish together."""
    while batch := list(islice(path_pairs, max(1, min(_MAX_BATCH_SIZE, remaining_count // (2 * worker_count))))):
        yield batch
        remaining_count -= len(batch)


def _plan_files(source: Path, target: Path, lossless: bool) -> _FilePlan:
    """Validate both paths, list the input files, and remove the partial outputs of an interrupted run."""
    if not source.exists():
        raise FacemillError(f"The input {source} does not exist. Specify an image file or a directory of images.")
    if source.resolve() == target.resolve():
        raise FacemillError(f"The output {target} is also the input. Specify another path, to keep the originals.")
    if source.is_file() and target.suffix and not target.is_dir():
        allowed_extensions = (".png",) if lossless else (".png", *JPEG_EXTENSIONS)
        if target.suffix.lower() not in allowed_extensions:
            raise FacemillError(
                f"The output {target} must end in {' or '.join(allowed_extensions)}, or be a directory."
            )
        return _FilePlan(target.parent, 1, iter([(source, target)]))
    if target.is_file():
        raise FacemillError(f"The output {target} is a file. Specify a directory for the masked photos.")

    if source.is_dir():
        input_directory = source
        names_by_directory = dict(walk.walk_directory(source, target))
    else:
        input_directory = source.parent
        names_by_directory = {Path(): [source.name]}
    if not names_by_directory:
        raise FacemillError(f"The input {source} contains no files. Specify a directory of images.")
    for directory in names_by_directory:
        atomic.remove_partial_files(target / directory)
    path_pairs = (
        (input_directory / directory / name, target / directory / output_name)
        for directory, names in names_by_directory.items()
        for name, output_name in zip(names, _assign_output_names(names, lossless), strict=True)
    )
    return _FilePlan(target, sum(map(len, names_by_directory.values())), path_pairs)


def _assign_output_names(names: list[str], lossless: bool) -> Iterator[str]:
    """Yield a distinct output name for each file name in one directory.

    a.bmp and a.gif collide at a.png, so they become a.bmp.png and a.gif.png. A file without an image extension, such
    as the caption a.txt, does not affect an image's name.
    """

    def get_preferred_name(name: str) -> tuple[str, bool]:
        stem, suffix = os.path.splitext(name)  # noqa: PTH122
        stays_jpeg = suffix.lower() in JPEG_EXTENSIONS and not lossless
        return name if stays_jpeg else f"{stem}.png", suffix.lower() in IMAGE_EXTENSIONS

    name_counts = Counter((name.casefold(), is_image) for name, is_image in map(get_preferred_name, names))
    for name in names:
        preferred_name, is_image = get_preferred_name(name)
        candidate_count = name_counts[preferred_name.casefold(), True]
        if not is_image:
            candidate_count += name_counts[preferred_name.casefold(), False]
        yield preferred_name if preferred_name == name or candidate_count == 1 else f"{name}.png"


def _compute_fingerprint(recipe: Recipe) -> bytes:
    """Serialize every input that determines an output, except the photo itself."""
    if not recipe.settings.texture:
        return repr(recipe).encode()
    from curation.masks import fabric

    return repr(recipe).encode() + hashlib.sha256(fabric.load_texture(recipe.settings.texture).tobytes()).digest()


def _mask_batch(
    recipe: Recipe, fingerprint: bytes, output_directory: Path, path_pairs: list[_PathPair]
) -> list[MaskFileResult]:
    from curation.masks.batch import files  # only the workers need the models' libraries

    summaries = files.mask_file_batch(path_pairs, output_directory, recipe, fingerprint)
    return [
        MaskFileResult(source, None, reasons=(summary.reason,), detail=summary.detail)
        if isinstance(summary, Unusable)
        else MaskFileResult(source, target, summary.mask_count, summary.skip_reasons)
        for (source, target), summary in zip(path_pairs, summaries, strict=True)
    ]
