"""A label file: a table or a `path label` list of the photos in a directory or an archive, given by `--images`."""

import posixpath
import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path

from crawler.sources import cell_values, directory_names, filesystem, image_lookup, label_columns, label_records, layout
from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.image_lookup import ListedImage, PathMapping
from crawler.sources.label_columns import LabelTable
from crawler.sources.layout import DirectoryContext
from crawler.sources.layout_detection import Directory
from crawler.sources.row_details import RowDetails
from curation.enums import SourceRole
from curation.errors import FacemillError, Unusable
from curation.files.table_formats import RowErrorHandler, TableFormat, get_table_format
from curation.text import plurals
from curation.text.splits import classify_split

_WIDE_SAMPLE_SIZE = 2_000
"""If none of a table's first files exists, this many rows from all of it are tried."""


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    """Yield an item for each row, streaming. Raises FacemillError if the columns or the files cannot be identified."""
    reader = _LabelFileReader(scan_context)
    is_workbook = get_table_format(scan_context.path.name) is TableFormat.SPREADSHEET
    has_table = False
    for table_index, table in enumerate(reader.iter_tables(reader.report_row)):
        # A workbook may have sheets of notes.
        if "path" in table.positions and (
            not is_workbook or reader.has_image_names(table) or "label" in table.positions
        ):
            has_table = True
            yield from reader.iter_items(table, table_index)
    if not has_table:
        raise FacemillError(
            f"{scan_context.path} lists no image files. If it has their paths, give --column path=HEADING."
        )
    reader.report_counts()


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
    """Read `origins`, which listing has confined to the images directory or archive. `path` is the label file."""
    members_by_archive = defaultdict(set)
    find_archive = lru_cache(maxsize=1024)(_find_archive)
    for origin in list(origins):
        if archive := find_archive(posixpath.dirname(origin)):
            members_by_archive[archive].add(origin)
            continue
        try:
            yield origin, filesystem.open_file(origin).read_bytes()
        except Unusable as error:
            yield origin, error
    for archive, members in members_by_archive.items():
        yield from filesystem.read_files(archive, members)


def _find_archive(directory: str) -> Path | None:
    candidates = (Path(directory), *Path(directory).parents)
    return next((path for path in candidates if filesystem.is_archive(path) and path.is_file()), None)


class _LabelFileReader:
    def __init__(self, scan_context: ScanContext) -> None:
        self._context = scan_context
        self._options = scan_context.options
        root = Path(self._options.images or scan_context.path.parent)
        if not root.exists():
            raise FacemillError(
                f"--images {root} is no longer there. Put it back, or add the source with its new path."
            )
        self._index = image_lookup.open_image_index(root, self._options.encoding)
        self._missing_count = self._linked_count = 0
        self._missing_example = self._linked_example = ""

    def report_row(self, line_number: int, reason: str) -> None:
        self._context.report_problem(f"Line {line_number} of {self._context.path.name} is left out: {reason}.")

    def iter_tables(self, on_error: RowErrorHandler) -> Iterator[LabelTable]:
        path = self._context.path
        for records in label_records.iter_tables(path, self._options.encoding, on_error, self._is_file):
            yield label_columns.open_table(path, records, self._options.columns)

    @staticmethod
    def has_image_names(table: LabelTable) -> bool:
        return any(map(filesystem.is_image_name, table.list_cells(table.positions["path"])))

    def iter_items(self, table: LabelTable, table_index: int) -> Iterator[SourceItem]:
        self._select_label_column(table)
        self._report_mixed_labels(table)
        details = RowDetails(table)
        mapping = self._find_mapping(table, table_index)
        has_labels = "label" in table.positions or (self._options.person and not self._options.person_level)
        tree_layout = None if has_labels else self._resolve_layout(table_index, mapping)
        self._describe_table(table, details, mapping, tree_layout)
        resolve_directory = lru_cache(maxsize=4096)(
            (lambda directory: tree_layout.resolve_directory(tuple(directory.split("/"))))
            if tree_layout
            else _find_split_and_group
        )
        has_image_names = self.has_image_names(table)
        line_number = 0

        def report_box(reason: str) -> None:
            self._context.report_problem(f"Line {line_number} of {table.path.name} is read without a box: {reason}.")

        for line_number, cells in table.iter_rows(self.report_row):
            try:
                image = _parse_listed_image(table, cells)
                item, relative_path = self._create_item(image, mapping, has_image_names)
                person, item.split, item.group = resolve_directory(relative_path.rpartition("/")[0])
                if tree_layout:
                    person = person or tree_layout.find_person_in_file_name(relative_path.rpartition("/")[2])
                    item.names = (person,) if person else ()
                elif image.label:
                    item.names = cell_values.split_names(image.label, self._context.roster)
                    if image.label in (item.split, item.group):  # a person called Val or White
                        item.split = item.group = None
                details.apply_row(item, cells, report_box)
            except ValueError as error:
                self.report_row(line_number, str(error))
                continue
            item.listed_path = cells[table.positions["path"]]
            item.line_number = line_number
            yield item

    def report_counts(self) -> None:
        notes, root = self._context.notes, self._index.root
        if self._missing_count:
            files = plurals.format_count(self._missing_count, "listed file")
            notes.append(f"Not found in {root}: {files}, such as {self._missing_example!r}.")
        if self._linked_count:
            files = plurals.format_count(self._linked_count, "listed file")
            notes.append(f"Symbolic links lead outside {root} for {files}, such as {self._linked_example!r}.")

    def _is_file(self, text: str) -> bool:
        path = PathMapping().map_path(ListedImage(image_lookup.normalize_path(text), None, None), self._index.root)
        return bool(path and self._index.find_image(path))

    def _select_label_column(self, table: LabelTable) -> None:
        is_label_disabled = ("label", "") in map(label_columns.parse_column_option, self._options.columns)
        uses_paths = self._options.person_level or is_label_disabled or self._context.role is SourceRole.UNLABELED
        if uses_paths:
            table.positions.pop("label", None)
        label_columns.infer_unnamed_columns(table, needs_label=not uses_paths and not self._options.person)
        if not table.headings and "label" in table.positions and not self._options.columns:
            is_partition = set(table.list_cells(table.positions["label"])) <= {"0", "1", "2"}
            if is_partition and re.search("partition|split", table.path.name, re.IGNORECASE):
                raise FacemillError(
                    f"{table.path} seems to hold splits, not people. Add the file of identities, with --join "
                    f"{table.path.name}. If these are people, give --column label={table.positions['label'] + 1}."
                )

    def _report_mixed_labels(self, table: LabelTable) -> None:
        cells = table.list_cells(table.positions["label"]) if "label" in table.positions else []
        words = [cell for cell in cells if re.search(r"[^\W\deE]", cell) and cell_values.parse_label(cell)]
        if 0 < len(words) < len(cells) / 2:
            self._context.notes.append(
                f"Most labels in {table.path.name} are numbers, but {words[0]!r} is not. Check it."
            )

    def _iter_listed_images(self, table_index: int) -> Iterator[ListedImage]:
        """Read the table again, silently."""
        for index, table in enumerate(self.iter_tables(lambda *_: None)):
            if index == table_index:
                self._select_label_column(table)
                yield from _parse_valid_images(table, (cells for _, cells in table.iter_rows(lambda *_: None)))

    def _find_mapping(self, table: LabelTable, table_index: int) -> PathMapping:
        width = max(table.positions.values()) + 1
        sample = list(_parse_valid_images(table, (cells for _, cells in table.sample if len(cells) >= width)))
        mapping = image_lookup.find_path_mapping(self._index, sample)
        if mapping is None and len(table.sample) == label_records.SAMPLE_SIZE:
            wide_sample = _sample_stream(self._iter_listed_images(table_index), _WIDE_SAMPLE_SIZE)
            mapping = image_lookup.find_path_mapping(self._index, wide_sample)
        if mapping is None and sample:
            raise FacemillError(
                f"The files that {table.path} lists, such as {sample[0].path!r}, are not in {self._index.root}. "
                "Give --images the directory or the archive that holds them."
            )
        return mapping or PathMapping()

    def _resolve_layout(self, table_index: int, mapping: PathMapping) -> layout.TreeLayout:
        root = Directory()
        for image in self._iter_listed_images(table_index):
            if path := mapping.map_path(image, self._index.root):
                root.add_photo(tuple(path.split("/")))
        tree_layout = layout.resolve_layout(self._context, root)
        people = tree_layout.list_people()
        needs_names = self._context.role in (SourceRole.WEB, SourceRole.CLEAN)
        if len(people) == 1 and needs_names and not self._options.person_level:
            raise FacemillError(
                f"{self._context.path} has no labels, and all of its files are in {people[0].name!r}. Add a column of "
                f"labels, or give --person-level {len(people[0].parts)} if that is a person, or --role unlabeled."
            )
        return tree_layout

    def _describe_table(
        self, table: LabelTable, details: RowDetails, mapping: PathMapping, tree_layout: layout.TreeLayout | None
    ) -> None:
        phrases = [f"Paths from {table.describe_column(table.positions['path'])}"]
        if "label" in table.positions:
            phrases.append(f"people from {table.describe_column(table.positions['label'])}")
        lines = [
            f"{'; '.join([*phrases, *details.describe_columns()])}. --column chooses others.",
            f"The files are in {self._index.root}{mapping.describe_changes()}.",
            tree_layout.describe_people() if tree_layout else None,
        ]
        self._context.summary += [line for line in lines if line and line not in self._context.summary]

    def _create_item(self, image: ListedImage, mapping: PathMapping, has_image_names: bool) -> tuple[SourceItem, str]:
        """Return the item and its relative path. Raises ValueError if the path is outside the images or invalid."""
        root = self._index.root
        path = mapping.map_path(image, root)
        if path is None:
            raise ValueError(f"{image.path[:200]!r} is outside {root}; --images must contain every listed file")
        if found := self._index.find_image(path):
            if found.is_linked_outside:
                self._linked_count += 1
                self._linked_example = self._linked_example or path
            return SourceItem(found.origin, version=found.version), found.relative_path
        if has_image_names and not filesystem.is_image_name(path):
            raise ValueError(f"{image.path[:200]!r} is not an image file")
        if len(path) > filesystem.MAX_PATH_LENGTH:
            raise ValueError(f"its path has over {filesystem.MAX_PATH_LENGTH:,} characters")
        self._missing_count += 1
        self._missing_example = self._missing_example or path
        return SourceItem(f"{root}/{path}", version=""), path


def _parse_listed_image(table: LabelTable, cells: list[str]) -> ListedImage:
    """Raises ValueError for a missing path or a bad label."""
    positions = table.positions
    path = cells[positions["path"]]
    if cell_values.is_missing(path):
        raise ValueError("it has no path")
    label = cell_values.parse_label(cells[positions["label"]]) if "label" in positions else None
    split = cells[positions["split"]] if "split" in positions else None
    return ListedImage(image_lookup.normalize_path(path), label, split)


def _parse_valid_images(table: LabelTable, rows: Iterator[list[str]]) -> Iterator[ListedImage]:
    for cells in rows:
        try:
            yield _parse_listed_image(table, cells)
        except ValueError:
            continue


def _sample_stream(images: Iterator[ListedImage], size: int) -> list[ListedImage]:
    """Return a uniform, repeatable sample of `images`."""
    generator = random.Random(0)
    sample: list[ListedImage] = []
    for index, image in enumerate(images):
        if index < size:
            sample.append(image)
        elif (replaced_index := generator.randrange(index + 1)) < size:
            sample[replaced_index] = image
    return sample


def _find_split_and_group(directory: str) -> DirectoryContext:
    """Return the split and the group among the components of `directory`, for a row that has its own label."""
    split = group = None
    for name in directory.split("/"):
        kind = directory_names.classify_name(name)
        if kind is directory_names.NameKind.GROUP and not directory_names.is_ambiguous_word(name):
            group = name
        elif classify_split(name) and name.casefold() != "gallery" and name not in ("Val", "Dev"):
            split = name
    return DirectoryContext(None, split, group)
