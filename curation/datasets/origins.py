"""A photo's origin as a frozen dataset stores it."""

from pathlib import PurePath


def make_relative_origin(origin: str, source_location: str) -> str:
    """Return a local `origin` relative to its source, and a URL unchanged.

    A source that lists other files is resolved against its directory. Of a path outside that, the file name remains.
    """
    path = PurePath(origin)
    if not path.is_absolute():
        return origin
    source_path = PurePath(source_location)
    for root in (source_path, source_path.parent):
        if path != root and path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return path.name
