"""Detects a photo of which a server sent only the first part, with HTTP 200 and a matching Content-Length."""

from sqlalchemy import ColumnElement, Connection, select, update

from curation.catalog.tables.analysis import Analysis
from curation.catalog.tables.collection import FetchStatus, Sighting
from curation.enums import Reason
from curation.errors import Unusable
from curation.files import images

_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_UNTERMINATED_SIGNATURES = (b"II*\0", b"MM\0*", b"BM", b"P5", b"P6")
"""TIFF, BMP and Netpbm, which have no end marker."""


def check_complete(data: bytes) -> None:
    """Raise Unusable if `data` starts as an image, lacks that format's end, and cannot be decoded."""
    if not _may_be_truncated(data):
        return
    try:
        images.decode_image(data, get_min_side=lambda _: 8)
    except Unusable as error:
        if error.reason in (Reason.TRUNCATED, Reason.CORRUPT, Reason.NOT_AN_IMAGE):
            raise Unusable(Reason.TRUNCATED, f"the server sent {len(data):,} bytes") from None


def reset_truncated_downloads(connection: Connection, sighting_filter: ColumnElement[bool]) -> int:
    """Reset the stored downloads in which `curate` found a truncated photo to pending, and return their number."""
    truncated_ids = select(Analysis.photo_id).where(Analysis.failure == Reason.TRUNCATED)
    statement = update(Sighting).where(
        sighting_filter, Sighting.host.is_not(None), Sighting.photo_id.in_(truncated_ids)
    )
    return connection.execute(statement.values(status=FetchStatus.PENDING, photo_id=None)).rowcount


def _may_be_truncated(data: bytes) -> bool:
    """Check the end of the file, which is much faster than decoding it. Unknown formats give False."""
    if data.startswith(b"\xff\xd8"):
        return not data.endswith(_JPEG_END_OF_IMAGE) and not (
            0 < data.rfind(_JPEG_START_OF_SCAN) < data.rfind(_JPEG_END_OF_IMAGE)
        )
    if data.startswith(b"\x89PNG"):
        return data[-8:-4] != b"IEND"
    if data.startswith(b"GIF8"):
        return not data.endswith(b"\0;")
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return len(data) < 8 + int.from_bytes(data[4:8], "little")
    is_avif_or_heif = data[4:8] == b"ftyp" and any(brand in data[8:32] for brand in (b"avif", b"mif1", b"heic"))
    return is_avif_or_heif or data.startswith(_UNTERMINATED_SIGNATURES)
