"""Repairs the flaws of JPEG and PNG files that viewers ignore and Pillow refuses. Pixel data is never changed."""

import zlib

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_JPEG_MIN_SEGMENT_LENGTHS = {0xE0: 16, 0xE1: 0, 0xEE: 14}
"""The application segments that are kept, by marker: JFIF, EXIF or XMP, and Adobe's color transform."""
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_KEPT_PREFIXES = (b"tRNS", b"eXIf", b"iTXtXML:com.adobe.xmp")
"""The ancillary chunks that affect pixels, orientation or an owner's opt-out."""


def strip_metadata(data: bytes) -> bytes:
    """Return a JPEG or a PNG without the metadata that decoding does not need, and any other `data` as it is."""
    if data.startswith(_JPEG_START):
        return _strip_jpeg_segments(data)
    return _strip_png_chunks(data) if data.startswith(_PNG_SIGNATURE) else data


def append_end_marker(data: bytes) -> bytes:
    """Return a JPEG that has all of its pixels with the end marker that it lacks, and any other `data` as it is."""
    if not data.startswith(_JPEG_START) or data.endswith(_JPEG_END):
        return data
    import simplejpeg

    terminated_data = data.removesuffix(b"\xff") + _JPEG_END
    try:
        simplejpeg.decode_jpeg(terminated_data, min_height=1, min_width=1, strict=True)
    except ValueError:  # the scan ends early
        return data
    return terminated_data


def _strip_jpeg_segments(data: bytes) -> bytes:
    segments = [_JPEG_START]
    offset = len(_JPEG_START)
    while data[offset : offset + 1] == b"\xff" and data[offset + 1 : offset + 2] not in (b"", b"\xda", b"\xff"):
        marker = data[offset + 1]
        length = int.from_bytes(data[offset + 2 : offset + 4])
        if not 0xE0 <= marker <= 0xEF or length >= _JPEG_MIN_SEGMENT_LENGTHS.get(marker, 1 << 16):
            segments.append(data[offset : offset + 2 + length])
        offset += 2 + length
    return b"".join([*segments, data[offset:]])


def _strip_png_chunks(data: bytes) -> bytes:
    chunks = [_PNG_SIGNATURE]
    offset = len(_PNG_SIGNATURE)
    while (end := offset + 12 + int.from_bytes(data[offset : offset + 4])) <= len(data):
        content = data[offset + 4 : end - 4]
        if not content[:1].islower():  # a critical chunk
            chunks.append(data[offset:end])
        elif content.startswith(_PNG_KEPT_PREFIXES):
            chunks.append(data[offset : end - 4] + zlib.crc32(content).to_bytes(4))
        offset = end
    return b"".join([*chunks, data[offset:]])
