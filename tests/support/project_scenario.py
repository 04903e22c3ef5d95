"""Applies each user action to a real project and to its model."""

import hashlib
import io
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path

import pytest
from PIL import Image

from app.demo.orl_faces import list_orl_faces
from curation.errors import FacemillError
from tests.support.project_driver import ProjectDriver
from tests.support.project_invariants import check_invariants, check_new_dataset
from tests.support.project_model import Photo, ProjectModel

NAMES_BY_VOLUNTEER = {
    5: ("Wei Li", "Wei Lin", "W. Li"),
    6: ("Li Wei", "Li Wei Chen", "Lee Way"),
    10: ("Li Na", "Na Li", "Nana Lee"),
    11: ("Lina Medina", "Medina Lina", "Dina Medina"),
    12: ("Al Gore", "Albert Gore", "Gore Al"),
    16: ("Al Gorelick", "Hal Gore", "Al Gordon"),
    18: ("Ann Lee", "Lee Ann", "Anne Leeds"),
    22: ("Mary Ann Lee", "Mary Ann", "Mary Lee"),
    26: ("Bülent Ecevit", "Bülent Öz", "Şule Ecevit"),
    27: ("Bulent Ecevit", "Bulent Arinc", "Ecevit Bulent"),
    34: ("李娜", "娜李", "李小娜"),
    35: ("李娜娜", "王伟", "伟王"),
    40: ("Agent 7", "Unit 12", "Crew 3"),
    24: ("Agent 77", "Unit 21", "Crew 33"),
}
"""The first name is the volunteer's usual one. The others serve for renames, aliases and reassignments."""
VOLUNTEERS_BY_NAME = {name: volunteer for volunteer, names in NAMES_BY_VOLUNTEER.items() for name in names}
VOLUNTEERS_BY_NUMERIC_LABEL = {
    ("north", "0"): 31,
    ("north", "1"): 1,
    ("south", "0"): 13,
    ("south", "1"): 14,
    ("east", "0"): 20,
    ("east", "1"): 32,
}
SOURCES = ("north", "south", "east")


@dataclass(frozen=True)
class Directory:
    """New photos for one subdirectory of a source."""

    name: str
    """A key of `VOLUNTEERS_BY_NAME`, or a numeric label."""
    spelling: str | None = None
    """The directory's name on disk, if it is not `name` with underscores."""
    misfiled_name: str | None = None
    """Adds one photo of this other person."""
    photo_count: int = 3


@cache
def encode_photos(volunteer):
    photos = []
    for path in list_orl_faces()[f"volunteer {volunteer:02}"]:
        with Image.open(path) as image:
            image.save(buffer := io.BytesIO(), "PNG")
        photos.append(buffer.getvalue())
    return {hashlib.sha256(photo).hexdigest(): photo for photo in photos}


def check_invariants_after(action):
    @wraps(action)
    def run_action(scenario, *arguments):
        action(scenario, *arguments)
        check_invariants(scenario.model, scenario.driver)

    return run_action


class ProjectScenario:
    """People are given by name, and photos by their paths below `sources/`."""

    def __init__(self, work_directory: Path):
        self.model = ProjectModel()
        self.driver = ProjectDriver(work_directory / "project")
        self._work_directory = work_directory
        self._sources_directory = work_directory / "sources"
        self._numeric_people = {}
        self._path_count = 0
        self.driver.run_command("init")

    @check_invariants_after
    def add_source(self, source, directories=()):
        """Write `directories` into a new, existing or removed source, and add it."""
        numeric_photos = []
        for directory in directories:
            volunteer = VOLUNTEERS_BY_NUMERIC_LABEL.get((source, directory.name)) or VOLUNTEERS_BY_NAME[directory.name]
            if not self._list_unused_hashes(volunteer):
                continue
            if directory.name.isdecimal():
                if not (person := self._numeric_people.get(volunteer)):
                    person = self._numeric_people[volunteer] = self.model.get_or_add_person(f"#{volunteer}", volunteer)
            else:
                person = self._get_or_add_person(directory.name)
            path = self._sources_directory / source / (directory.spelling or directory.name.replace(" ", "_"))
            photos = self._write_photos(path, volunteer, directory.photo_count, person)
            if directory.misfiled_name:
                self._write_photos(path, VOLUNTEERS_BY_NAME[directory.misfiled_name], 1, person)
            if person.name.startswith("#"):
                numeric_photos.append(photos[0])
        if not (self._sources_directory / source).exists():
            return
        try:
            self.driver.run_command("add", self._sources_directory / source)
        except FacemillError:
            photos = [photo for photo in self.model.photos.values() if photo.source == source]
            if not all(photo.is_erased or photo.is_optional for photo in photos):
                raise
            return
        self.model.sources.add(source)
        for photo in numeric_photos:  # Facemill chooses how it shows a numeric label
            photo.tagged_person.name = self.driver.list_names_by_origin()[str(photo.path)]

    @check_invariants_after
    def copy_erased_photo(self, photo_path, destination_path):
        """Put the bytes of an erased photo beside the photo at `destination_path`."""
        destination = self.get_photo(destination_path)
        copy_path = destination.path.with_name(f"{self._create_path_name('copy')}.png")
        copy_path.write_bytes(self.get_photo(photo_path).path.read_bytes())
        self.add_source(destination.source)
        self.collect_photos()

    @check_invariants_after
    def collect_photos(self):
        self.driver.run_command("collect")
        self.model.collect_photos()

    @check_invariants_after
    def curate_photos(self):
        self.driver.run_command("curate")

    @check_invariants_after
    def remove_source(self, source):
        self.driver.run_command("sources", "remove", self._sources_directory / source, "--yes")
        self.model.remove_source(source)

    @check_invariants_after
    def import_roster(self, aliases_by_name):
        """`aliases_by_name` has an unused name of the same volunteer, or "", for each name."""
        rows = []
        for name, alias in aliases_by_name.items():
            person = self._get_or_add_person(name)
            rows.append((name, alias and ";".join([*person.aliases, alias]), "AB"[person.volunteer % 2]))
            if alias and not person.is_erased and not self.driver.is_near_erased_name(alias):
                person.aliases.append(alias)
        self.driver.import_roster(rows)

    @check_invariants_after
    def rename_person(self, name, new_name):
        if self.model.find_person(new_name) or self.driver.is_near_erased_name(new_name):
            with pytest.raises(FacemillError):
                self.driver.rename_person(name, new_name)
            return
        self.driver.rename_person(name, new_name)
        person = self.model.find_person(name)
        person.former_names.append(person.name)
        person.name = new_name

    @check_invariants_after
    def decide_photo(self, photo_path, action):
        photo = self.get_photo(photo_path)
        self.driver.run_command("decide", action, self._get_tag_id(photo))
        photo.decision, photo.reassigned_person = None if action == "undo" else action, None

    @check_invariants_after
    def reassign_photo(self, photo_path, name):
        photo, person = self.get_photo(photo_path), self.model.find_person(name)
        if person and person.is_erased:
            with pytest.raises(FacemillError):
                self.driver.add_person(name)
            return
        if not person:
            person = self._get_or_add_person(name)
            self.driver.add_person(name)
        self.driver.run_command("decide", "reassign", self._get_tag_id(photo), "--to", name)
        photo.decision, photo.reassigned_person = "reassign", person

    @check_invariants_after
    def merge_people(self, name, target_name):
        self.driver.run_command("merge", name, target_name)
        self.model.merge_people(self.model.find_person(name), self.model.find_person(target_name))

    @check_invariants_after
    def freeze_dataset(self):
        dataset_name = f"v{len(self.model.datasets) + 1}"
        try:
            self.driver.run_command("freeze", dataset_name, "--mask-share", "0.2")
        except FacemillError:
            if any(row.state == "kept" for row in self.driver.list_photos().values()):
                raise
            return
        samples = self.driver.read_samples(dataset_name)
        check_new_dataset(self.model, samples)
        owners = self.model.datasets[dataset_name] = {}
        for sample in samples:
            photo = self.model.photos[sample.sha256]
            photo.crops.add(sample.jpeg)
            photo.is_trained |= sample.split == "train"
            owners[sample.sha256] = photo.owner
            photo.owner.split = photo.owner.split or sample.split  # the unlabeled pool is in training too

    @check_invariants_after
    def export_dataset(self, dataset_name, export_format="folders"):
        output_directory = self.driver.root / "exports" / self._create_path_name("export")
        self.driver.run_command("export", dataset_name, output_directory, "--format", export_format)

    @check_invariants_after
    def move_project(self):
        self.driver.move_project(self._work_directory / self._create_path_name("project"))
        self.driver.run_command("verify")

    @check_invariants_after
    def forget_person(self, name):
        report = self.driver.run_command("forget", name, "--as", "person", "--yes")
        for photo in self.model.photos.values():
            photo.is_path_reported |= str(photo.path) in report.rpartition("The name still stands")[2]
        self.model.erase_person(self.model.find_person(name).resolve_merges())

    def get_photo(self, photo_path):
        return next(photo for photo in self.model.photos.values() if self.get_photo_path(photo) == photo_path)

    def get_photo_path(self, photo):
        return photo.path.relative_to(self._sources_directory).as_posix()

    def _get_or_add_person(self, name):
        """Answer for the operator, if Facemill asks whether a new name is an erased person's."""
        if not self.model.find_person(name) and self.driver.is_near_erased_name(name):
            self.driver.run_command("resolve", name, "--different-person")
        return self.model.get_or_add_person(name, VOLUNTEERS_BY_NAME[name])

    def _get_tag_id(self, photo):
        return self.driver.list_photos()[photo.sha256].tag_id

    def _list_unused_hashes(self, volunteer):
        return [sha256 for sha256 in encode_photos(volunteer) if sha256 not in self.model.photos]

    def _write_photos(self, directory, volunteer, photo_count, person):
        """Name files as LFW does. Lina's are `lina_0001.png`, which is Li Na's name without its space."""
        directory.mkdir(parents=True, exist_ok=True)
        stem = "lina" if directory.name == "Lina_Medina" else directory.name
        photos = []
        for sha256 in self._list_unused_hashes(volunteer)[:photo_count]:
            path = directory / f"{stem}_{len(list(directory.iterdir())) + 1:04}.png"
            path.write_bytes(encode_photos(volunteer)[sha256])
            photos.append(
                Photo(sha256, path, directory.parent.name, volunteer, person, person, is_erased=person.is_erased)
            )
        self.model.photos |= {photo.sha256: photo for photo in photos}
        return photos

    def _create_path_name(self, prefix):
        self._path_count += 1
        return f"{prefix}{self._path_count}"
