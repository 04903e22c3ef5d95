"""Detects the "photo unavailable" placeholder images that servers return with HTTP 200."""

import re
from collections import Counter

from sqlalchemy import func, select, update

from crawler.ingest.result_writer import delete_orphans_on_commit
from curation.catalog.database import iter_chunks
from curation.catalog.tables.collection import FetchStatus, Photo, Sighting
from curation.enums import Reason
from curation.errors import Unusable
from curation.files import images
from curation.project import Project
from curation.store.base import PhotoMissingError

_PLACEHOLDER_URL_PATTERN = re.compile(
    r"(?<![a-z])(unavailable|removed|deleted|placeholder|missing|hotlink\w*|not[-_]?(found|available)"
    r"|no[-_]?(image|photo|picture))(?![a-z])[^/]*$|/404\.\w+$",
    re.IGNORECASE,
)
_MIN_REPEAT_COUNT = 3
_MIN_FLAT_FRACTION = 0.85


def check_redirect(url: str, final_url: str) -> None:
    """Raise Unusable if `url` redirected to a name like Flickr's `photo_unavailable.png` or Imgur's `removed.png`."""
    if final_url == url:
        return
    original = url.partition("?")[0]
    target = final_url.partition("?")[0]
    if _PLACEHOLDER_URL_PATTERN.search(target) and not _PLACEHOLDER_URL_PATTERN.search(original):
        raise Unusable(Reason.PLACEHOLDER, f"redirected to {target}")


def reject_placeholders(project: Project) -> int:
    """Fail the sightings of flat graphics that `_MIN_REPEAT_COUNT` or more URLs returned, and return their number.

    Other repeated photos are marked `screened`, so that they are decoded only once.
    """
    is_remote = Sighting.host.is_not(None)
    repeated_ids = (
        select(Sighting.photo_id)
        .where(is_remote, Sighting.photo_id.is_not(None))
        .group_by(Sighting.photo_id)
        .having(func.count() >= _MIN_REPEAT_COUNT)
    )
    candidate_query = select(Photo.id, Photo.sha256).where(Photo.id.in_(repeated_ids), ~Photo.screened)
    with project.catalog.read() as connection:
        candidates = connection.execute(candidate_query).all()
    failed_count = 0
    for batch in iter_chunks(candidates):
        flat_ids = {photo_id for photo_id, digest in batch if _is_flat_graphic(project, digest)}
        screen_statement = update(Photo).where(Photo.id.in_({row.id for row in batch} - flat_ids))
        with project.catalog.write() as connection:
            connection.execute(screen_statement.values(screened=True))
        if flat_ids:
            with delete_orphans_on_commit(project) as connection:
                fail_statement = (
                    update(Sighting)
                    .where(is_remote, Sighting.photo_id.in_(flat_ids))
                    .values(status=FetchStatus.FAILED, reason=Reason.PLACEHOLDER, photo_id=None)
                )
                failed_count += connection.execute(fail_statement).rowcount
    return failed_count


def _is_flat_graphic(project: Project, digest: str) -> bool:
    """Whether two of 32 green levels cover `_MIN_FLAT_FRACTION` of the image, as with text on a plain background."""
    try:
        pixels = images.decode_image(project.store.get(digest), get_min_side=lambda _: 30).pixels
    except Unusable, PhotoMissingError:
        return False
    step = max(1, max(pixels.shape) // 128)
    histogram = Counter((pixels[::step, ::step, 1] >> 3).tobytes())
    return sum(count for _, count in histogram.most_common(2)) >= _MIN_FLAT_FRACTION * histogram.total()
