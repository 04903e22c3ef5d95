"""What a project must hold after a sequence of commands. It shares no code with Facemill."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path


def compute_match_key(name):
    """Drop case, accents and separators, none of which distinguishes a name from an erased one."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name)).casefold()


@dataclass(eq=False)
class Person:
    name: str
    volunteer: int
    """The number of the ORL subject whose face the person has."""
    aliases: list[str] = field(default_factory=list)
    former_names: list[str] = field(default_factory=list)
    merge_target: Person | None = None
    is_erased: bool = False
    split: str | None = None

    @property
    def names(self):
        return [self.name, *self.aliases, *self.former_names]

    def resolve_merges(self):
        return self.merge_target.resolve_merges() if self.merge_target else self


@dataclass(eq=False)
class Photo:
    sha256: str
    path: Path
    source: str
    volunteer: int
    directory_person: Person
    """The person whom the photo's directory names."""
    tagged_person: Person
    decision: str | None = None
    """`keep`, `drop` or `reassign`."""
    reassigned_person: Person | None = None
    is_collected: bool = False
    is_erased: bool = False
    is_optional: bool = False
    """Facemill may hold the photo or block it: an erasure could rightly have reached it."""
    is_trained: bool = False
    """A dataset has had it in the training split."""
    is_path_reported: bool = False
    """`forget` has told the user that the path of this file of theirs has an erased name."""
    crops: set[bytes] = field(default_factory=set)
    """The JPEGs that datasets have held."""

    @property
    def owner(self):
        return (self.reassigned_person or self.tagged_person).resolve_merges()


@dataclass
class ProjectModel:
    people: list[Person] = field(default_factory=list)
    photos: dict[str, Photo] = field(default_factory=dict)
    """By SHA-256, every photo that was ever in a source."""
    sources: set[str] = field(default_factory=set)
    datasets: dict[str, dict[str, Person]] = field(default_factory=dict)
    """For each dataset, the photos that it must hold, with their owners at the time of the freeze."""

    def find_person(self, name):
        """Return the person who has or had `name`; otherwise an erased person whose name blocks it; otherwise None."""
        matches = [person for person in self.people if name in person.names]
        key = compute_match_key(name)
        matches += [person for person in self.list_erased_people() if key in map(compute_match_key, person.names)]
        return next(iter(matches), None)

    def get_or_add_person(self, name, volunteer):
        if not (person := self.find_person(name)):
            self.people.append(person := Person(name, volunteer))
        return person

    def list_active_people(self):
        return [person for person in self.people if not person.is_erased and not person.merge_target]

    def list_erased_people(self):
        return [person for person in self.people if person.is_erased]

    def list_remaining_names(self):
        return [name for person in self.people if not person.is_erased for name in person.names]

    def list_erased_names(self):
        """Leave out a name that differs from a remaining person's only by accents, since it is theirs too."""
        remaining_keys = set(map(compute_match_key, self.list_remaining_names()))
        names = [name for person in self.list_erased_people() for name in person.names]
        return [name for name in names if compute_match_key(name) not in remaining_keys]

    def list_required_photos(self):
        photos = self.photos.values()
        return [photo for photo in photos if photo.is_collected and not photo.is_erased and not photo.is_optional]

    def collect_photos(self):
        for photo in self.photos.values():
            photo.is_collected = photo.source in self.sources

    def remove_source(self, source):
        self.sources.remove(source)
        for photo in self.photos.values():
            if photo.source == source:
                photo.is_collected = False
                photo.is_optional |= photo.directory_person.is_erased

    def merge_people(self, person, target):
        """The result is held out only if neither person has been in training."""
        splits = {person.split, target.split}
        unassigned_people = [merged_person for merged_person in (person, target) if merged_person.split is None]
        if "train" in splits:
            target.split = "train"
        elif any(photo.is_trained and photo.owner in unassigned_people for photo in self.photos.values()):
            target.split = None  # the next freeze decides, by whether that photo is still theirs
        else:
            target.split = target.split or person.split
        person.merge_target = target

    def erase_person(self, target):
        """A photo that `target` owns and that shows them must go. One for which only either holds may go."""
        erased_people = [person for person in self.people if person.resolve_merges() is target]
        erased_volunteers = {person.volunteer for person in erased_people}
        for person in erased_people:
            person.is_erased = True
        for photo in self.photos.values():
            is_shown = photo.volunteer in erased_volunteers
            if photo.owner is target and is_shown:
                photo.is_erased = True
            elif photo.owner is target or is_shown:
                photo.is_optional = True
            elif photo.tagged_person in erased_people:
                photo.is_optional |= not photo.is_collected  # nothing tells it from the directory's other files
                photo.tagged_person, photo.reassigned_person, photo.decision = photo.reassigned_person, None, "keep"
        for owners in self.datasets.values():
            for sha256, owner in list(owners.items()):
                if owner.is_erased or self.photos[sha256].is_erased or self.photos[sha256].is_optional:
                    del owners[sha256]
