"""YouTube Faces: pairs of videos, each the mean of its frames."""

from pathlib import Path

import numpy as np

from curation.errors import FacemillError
from trainer.evaluation.photo_embedding import PhotoInput
from trainer.evaluation.protocols import list_files
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.protocols.pair_list import PairListBenchmark, resolve_folds
from trainer.evaluation.templates import TemplateSet


def read_ytf(test: BenchmarkConfig) -> PairListBenchmark:
    image_directory = list_files.ImageDirectory(test.images, "a directory of videos for each person")
    indices_by_video: dict[Path, int] = {}
    video_indices: list[int] = []
    labels: list[bool] = []
    folds: list[int] = []
    views: list[PhotoInput] = []
    template_indices: list[int] = []
    for location, cells in list_files.iter_rows(test.pairs_path, "nnttn*", "1, 1, Ann_Lee/1, Ann_Lee/5, 1"):
        for video in (image_directory.resolve_path(name, location) for name in cells[2:4]):
            if video not in indices_by_video:
                frames = _read_frames(video, location)
                views += frames
                template_indices += [indices_by_video.setdefault(video, len(indices_by_video))] * len(frames)
            video_indices.append(indices_by_video[video])
        label = cells[min(5, len(cells) - 1)].removesuffix(".0")  # an optional sixth cell is the corrected label
        if label not in ("0", "1"):
            raise FacemillError(f"{location} has the label {label[:20]!r}. Write 1 for one person, and 0 for two.")
        labels.append(label == "1")
        folds.append(list_files.parse_integer(cells[0]))
    templates = TemplateSet(views, np.array(template_indices), np.ones(len(views), np.float32))
    is_same = np.array(labels)
    first, second = np.array(video_indices).reshape(-1, 2).T
    people = [video.parent.name for video in indices_by_video]
    return PairListBenchmark(templates, first, second, is_same, resolve_folds(test.pairs_path, is_same, folds), people)


def _read_frames(video_directory: Path, location: str) -> list[PhotoInput]:
    """Return the video's frames, with the subject's box if the person has a `labeled_faces.txt`."""
    if not (frames := list_files.list_photos(video_directory)):
        raise FacemillError(f"{location} needs frames in {video_directory}, and there are none. Check --images.")
    file = video_directory.parent.with_name(f"{video_directory.parent.name}.labeled_faces.txt")
    rows = list_files.iter_rows(file, "ptffff*", r"Ann_Lee\1\1.53.jpg,0,171,91,78,78,0.0,1") if file.exists() else ()
    boxes = {}
    for _, cells in rows:
        x, y, width, height = map(float, cells[2:6])
        boxes[tuple(cells[0].split("\\")[-2:])] = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return [PhotoInput(frame, box=boxes.get((video_directory.name, frame.name))) for frame in frames]
