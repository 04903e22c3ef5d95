"""Recognizes a source of face crops that are already in the ArcFace alignment."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select, update

from crawler.sources.base import SourceRow, get_source_options
from crawler.sources.interfaces import load_local_source
from curation.catalog.tables.collection import FetchStatus, Sighting, Source
from curation.errors import FacemillError, Unusable
from curation.files import images
from curation.project import Project

_CROP_SIZES = {(112, 112), (96, 112)}
_SAMPLE_SIZE = 24


def detect_aligned_source(project: Project, source: SourceRow, summary: list[str]) -> None:
    """Set the option `aligned` if the first photos of the listed `source` are aligned crops, and add to `summary`.

    If the option is already true, only check it.
    """
    is_declared = bool(get_source_options(source).aligned)
    crops = _read_crops(project, source, accepts_any_size=is_declared)
    if not crops:
        return
    from curation.faces import aligned_crops  # loads OpenCV and the detector

    try:
        is_aligned = aligned_crops.are_aligned(crops)
    except FacemillError:  # the detector is not installed
        if not is_declared:
            summary.append("The photos have the size of aligned crops. If they are, give --aligned.")
        return
    if is_declared and not is_aligned:
        summary.append(
            "Warning: the first photos' faces are not at the points of the ArcFace alignment, so --aligned will "
            "make their embeddings poor. Add the source again with --no-aligned."
        )
    elif is_aligned:
        with project.catalog.write() as connection:
            options = source.options | {"aligned": True}
            connection.execute(update(Source).where(Source.id == source.id).values(options=options))
            connection.execute(update(Sighting).where(Sighting.source_id == source.id).values(is_aligned=True))
        summary.append("The photos are aligned crops, and are taken as they are. --no-aligned detects their faces.")


def _read_crops(project: Project, source: SourceRow, accepts_any_size: bool) -> Sequence[bytes]:
    """Return the source's first images, or nothing if one of them does not have a crop's size."""
    is_readable = (
        Sighting.source_id == source.id,
        Sighting.status == FetchStatus.PENDING,
        Sighting.version.is_distinct_from(""),
    )
    with project.catalog.read() as connection:
        first_origins = select(Sighting.origin).where(*is_readable).order_by(Sighting.id).limit(_SAMPLE_SIZE)
        origins = set(connection.scalars(first_origins))
    crops = []
    for origin, data in load_local_source(source.kind).read_items(Path(source.location), origins) if origins else ():
        origins.discard(origin)
        try:
            if isinstance(data, bytes):
                if images.open_image(data).size not in _CROP_SIZES and not accepts_any_size:
                    return []
                crops.append(data)
        except Unusable:
            pass
        if not origins:
            break
    return crops
