"""A table of URLs with a person or caption column, as img2dataset reads, or a text file with a URL on each line."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from crawler.sources import cell_values
from crawler.sources.base import ScanContext, SourceItem, resolve_item_url
from crawler.sources.box_columns import BoxColumns
from crawler.sources.label_columns import BOX_HEADINGS
from curation.files.images import IMAGE_EXTENSIONS
from curation.files.tables import TableRow, TableSchema, read_table
from curation.roster import is_valid_name
from curation.text.splits import classify_split

_HASH_COLUMNS = ("sha256", "sha512", "md5")
_ANNOTATION_COLUMNS = {
    **BOX_HEADINGS,
    "split": ("subset", "set"),
    "group": ("race", "ethnicity"),
    "checksum": ("sha1", "md5sum", "sha256sum"),
}
"""The columns that a source of release 0.1 ignores."""
_BOX_SAMPLE_SIZE = 250
_EXTENSION_PATTERN = f"(?:{'|'.join(map(re.escape, IMAGE_EXTENSIONS))})"
_URL_ONLY_PATTERN = re.compile(rf"\w+://[^\t]+{_EXTENSION_PATTERN}([?#][^\s,;]*)?", re.IGNORECASE)
_SPACED_URL_PATTERN = re.compile(rf"(\w+://[^\t,;]+?{_EXTENSION_PATTERN}(?:\?\S*)?)\s+([^,;]+)", re.IGNORECASE)
# URLs may contain commas, so a comma separates only after an image extension, or before a quote, a space or two words.
_SEPARATOR_PATTERN = re.compile(rf"""({_EXTENSION_PATTERN})[,;]|[,;](?="|[^\s,;/]{{1,99}} )|[,;]?\s""", re.IGNORECASE)


def _parse_headerless_line(line: str) -> TableRow | None:
    """Parse a URL followed by an optional name. Returns None for any other line; more columns require a header."""
    line = re.split(r"\s#", line)[0].rstrip(" \t,;")
    if not re.match(r"""["<]?\w+://""", line):
        return None
    if _URL_ONLY_PATTERN.fullmatch(line.strip('"<>')) or not (separator_match := _SEPARATOR_PATTERN.search(line)):
        return {"url": line.strip('"<>')}
    url = (line[: separator_match.start()] + (separator_match[1] or "")).strip('"<>')
    name = line[separator_match.end() :].strip()
    if spaced_match := _SPACED_URL_PATTERN.fullmatch(line):
        url, name = spaced_match.groups()
    elif separator_match[0] == " " and re.search(r"\?\S*=|%[\dA-F]{2}", name) and "\t" not in name:
        return {"url": line.strip('"<>')}  # the rest is a query string, not a name
    if not re.fullmatch(r""""[^"]+"|[^",/\t]+""", name):
        return None
    return {"url": url, "person": name.strip('"')}


_TABLE_SCHEMA = TableSchema(
    {
        "url": ("image url", "photo url", "img url", "urls", "link"),
        "person": ("people", "persons", "name", "names", "identity"),
        "caption": ("text", "alt", "title", "description"),
        "license": ("licence",),
        "author": ("creator", "photographer", "artist"),
        "page": ("page url", "landing url", "source url"),
        "tags": ("keywords",),
        "date": ("taken at", "date taken"),
        **dict.fromkeys(_HASH_COLUMNS, ()),
        **_ANNOTATION_COLUMNS,
    },
    _parse_headerless_line,
)


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    """Yield an item for each row, tagged from its `person` column, or else from the roster names in its caption."""

    def on_error(line_number: int, reason: str) -> None:
        scan_context.report_problem(f"Line {line_number} of {scan_context.path.name} is left out: {reason}.")

    has_warned = False
    rows = read_table(scan_context.path, _TABLE_SCHEMA, on_error, scan_context.options.encoding)
    sample = list(islice(rows, _BOX_SAMPLE_SIZE))
    box_roles = [role for role in BOX_HEADINGS if any(role in row for _, row in sample)]
    box_positions = {role: position for position, role in enumerate(box_roles)}
    box_columns = BoxColumns.from_positions(
        box_positions, [[row.get(role, "") for role in box_roles] for _, row in sample]
    )
    if box_columns and not scan_context.options.is_legacy:
        scan_context.summary.append(f"Boxes are read as {box_columns.box_format}.")
    for line_number, row in chain(sample, rows):
        if "person" in row:
            names = cell_values.split_names(row["person"], scan_context.roster)
            if not has_warned and len(names) > 1 and not all(map(scan_context.roster.find_ids, names)):
                has_warned = True
                scan_context.notes.append(
                    f"Line {line_number} of {scan_context.path.name} is read as {len(names)} people, as is any cell "
                    f"with a ; or | in it. If {row['person'][:80]!r} is one name, import it with `facemill people`."
                )
        else:
            names = scan_context.caption_matcher.find_names(row["caption"]) if "caption" in row else []
        item = SourceItem(row["url"], names, line_number=line_number)
        has_metadata = len(row) > (2 if "person" in row else 1)
        if has_metadata:
            _copy_metadata(item, row)
        if has_metadata and not scan_context.options.is_legacy:
            try:
                _copy_annotations(item, row)
                if box_columns:
                    item.box = box_columns.parse_box([row.get(role, "") for role in box_roles])
            except ValueError as error:
                scan_context.report_problem(f"Line {line_number} of {scan_context.path.name} is read in part: {error}.")
        is_tagged = any(map(is_valid_name, names)) if names else bool(scan_context.options.person)
        yield resolve_item_url(item, is_tagged)


def _copy_metadata(item: SourceItem, row: TableRow) -> None:
    item.caption = row.get("caption")
    item.license = row.get("license")
    item.author = row.get("author")
    item.page = row.get("page")
    item.taken_at = row.get("date")
    item.keywords = row["tags"].replace(";", "|") if "tags" in row else None
    checksums = (f"{algorithm}:{row[algorithm].lower()}" for algorithm in _HASH_COLUMNS if algorithm in row)
    item.checksum = next(checksums, None)


def _copy_annotations(item: SourceItem, row: TableRow) -> None:
    """Raises ValueError for a malformed checksum."""
    item.group = row.get("group")
    item.split = row["split"] if classify_split(row.get("split", "")) else None
    item.checksum = item.checksum or cell_values.parse_checksum(row.get("checksum", ""))
