"""Random sequences of commands on a real project lose no photo or decision, undo no erasure and change no split."""

import shutil
import tempfile
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from app.jobs import local_executor
from tests.support.project_scenario import NAMES_BY_VOLUNTEER, SOURCES, VOLUNTEERS_BY_NAME, Directory, ProjectScenario

USUAL_NAMES = [names[0] for names in NAMES_BY_VOLUNTEER.values()]
COLLIDING_PAIRS = list(zip(USUAL_NAMES[::2], USUAL_NAMES[1::2], strict=True))
ACTIONS = {
    "add_source",
    "collect_photos",
    "copy_erased_photo",
    "curate_photos",
    "decide_photo",
    "export_dataset",
    "forget_person",
    "freeze_dataset",
    "import_roster",
    "merge_people",
    "move_project",
    "reassign_photo",
    "remove_source",
    "rename_person",
}


@pytest.fixture(autouse=True)
def _run_workers_in_process(monkeypatch, yunet):
    """A worker process would load the models again for every command."""
    with ThreadPoolExecutor(1) as executor:
        monkeypatch.setattr(local_executor, "open_process_pool", lambda *_: nullcontext(executor))
        yield


def list_equivalent_spellings(name):
    return [name.replace(" ", "_"), name.upper(), f"\u200e{name}", unicodedata.normalize("NFD", name)]


def list_blocked_spellings(name):
    """Spellings that are different names in general, but that an erasure of `name` blocks."""
    return [name.lower().replace(" ", "-"), name.replace(" ", ""), name.replace(" ", ". "), name.replace("e", "é")]


class ProjectMachine(RuleBasedStateMachine):
    """Chooses actions that are valid in the model's state. A failure prints them as calls of `ProjectScenario`."""

    def __init__(self, action_counts):
        super().__init__()
        self.action_counts = action_counts
        self.calls = []
        self.work_directory = Path(tempfile.mkdtemp()).resolve()
        self.scenario = ProjectScenario(self.work_directory)
        self.model = self.scenario.model

    def teardown(self):
        shutil.rmtree(self.work_directory)

    def run_action(self, action, *arguments):
        self.calls.append(f"scenario.{action}({', '.join(map(repr, arguments))})")
        self.action_counts[action] += 1
        try:
            getattr(self.scenario, action)(*arguments)
        except BaseException as error:
            error.add_note("\n".join(self.calls))
            raise

    @initialize(random=st.randoms(use_true_random=True))
    def create_project(self, random):
        """Start with enough people for a holdout, in pairs whose names collide, and with a misfiled photo."""
        self.random = random
        names = [name for pair in random.sample(COLLIDING_PAIRS, 3) for name in pair]
        directories = [Directory(names[0], misfiled_name=names[2]), *map(Directory, [*names[1:], "0"])]
        self.run_action("add_source", SOURCES[0], directories)
        self.run_action("collect_photos")
        self.run_action("freeze_dataset")

    @rule()
    def add_source(self):
        source = self.random.choice(SOURCES)
        names = {*self.random.sample([*USUAL_NAMES, "0", "1", "0", "1"], 2), self.choose_known_name()}
        self.run_action("add_source", source, [self.choose_directory(name) for name in sorted(names)])
        if self.model.sources and self.random.random() < 0.7:
            self.run_action("collect_photos")

    @precondition(lambda self: self.model.sources)
    @rule()
    def collect_photos(self):
        self.run_action("collect_photos")

    @rule()
    def curate_photos(self):
        self.run_action("curate_photos")

    @precondition(lambda self: self.list_blocked_photos() and self.model.list_required_photos())
    @rule()
    def copy_erased_photo(self):
        photos = map(self.random.choice, (self.list_blocked_photos(), self.model.list_required_photos()))
        self.run_action("copy_erased_photo", *map(self.scenario.get_photo_path, photos))

    @precondition(lambda self: self.model.sources)
    @rule()
    def remove_source(self):
        source = self.random.choice(sorted(self.model.sources))
        self.run_action("remove_source", source)
        if self.random.random() < 0.5:
            self.run_action("add_source", source)
            self.run_action("collect_photos")

    @rule()
    def import_roster(self):
        names = {self.choose_known_name(), self.choose_known_name(), self.random.choice(USUAL_NAMES)}
        aliases_by_name = dict.fromkeys(sorted(names), "")
        name = self.random.choice(sorted(names))
        unused_names = [alias for alias in self.list_unused_names(VOLUNTEERS_BY_NAME[name]) if alias not in names]
        aliases_by_name[name] = self.random.choice(["", *unused_names])
        self.run_action("import_roster", aliases_by_name)

    @precondition(lambda self: self.model.list_active_people())
    @rule()
    def rename_person(self):
        person = self.random.choice(self.model.list_active_people())
        if new_names := self.list_unused_names(person.volunteer) + self.list_erased_names()[:1]:
            self.run_action("rename_person", person.name, self.random.choice(new_names))

    @precondition(lambda self: self.model.list_required_photos())
    @rule(action=st.sampled_from(["drop", "keep", "undo"]))
    def decide_photo(self, action):
        photo = self.choose_photo(lambda photo: photo.decision)
        self.run_action("decide_photo", self.scenario.get_photo_path(photo), action)

    @precondition(lambda self: self.model.list_required_photos())
    @rule()
    def reassign_photo(self):
        """The reviewer is right: the name is one of those of the volunteer in the photo."""
        photo = self.choose_photo(lambda photo: photo.volunteer != photo.owner.volunteer)
        if names := NAMES_BY_VOLUNTEER.get(photo.volunteer):
            self.run_action("reassign_photo", self.scenario.get_photo_path(photo), self.random.choice(names[:2]))

    @precondition(lambda self: len(self.model.list_active_people()) > 1)
    @rule()
    def merge_people(self):
        person, target = self.random.sample(self.model.list_active_people(), 2)
        self.run_action("merge_people", person.name, target.name)

    @rule()
    def freeze_dataset(self):
        self.run_action("freeze_dataset")

    @precondition(lambda self: self.list_exportable_datasets())
    @rule(export_format=st.sampled_from(["folders", "webdataset", "recordio", "huggingface"]))
    def export_dataset(self, export_format):
        self.run_action("export_dataset", self.random.choice(self.list_exportable_datasets()), export_format)

    @rule()
    def move_project(self):
        self.run_action("move_project")

    @precondition(lambda self: self.model.list_remaining_names())
    @rule()
    def forget_person(self):
        """Half of the time, erase someone on either side of a reassignment."""
        photos = [photo for photo in self.model.photos.values() if photo.reassigned_person]
        people = [person for photo in photos for person in (photo.tagged_person, photo.reassigned_person)]
        names = [person.name for person in people if not person.is_erased]
        if not names or self.random.random() < 0.5:
            names = self.model.list_remaining_names()
        self.run_action("forget_person", self.random.choice(names))

    def choose_known_name(self):
        """Return a current, former or erased name."""
        names = [name for person in self.model.people for name in person.names if name in VOLUNTEERS_BY_NAME]
        erased_names = self.list_erased_names()
        return self.random.choice(erased_names if erased_names and self.random.random() < 0.4 else names)

    def choose_directory(self, name):
        spellings = [None]
        if name in self.list_erased_names():
            spellings += list_equivalent_spellings(name) + list_blocked_spellings(name)
        elif name in self.model.list_remaining_names() and not name.isdecimal():
            spellings += list_equivalent_spellings(name)
        misfiled_name = self.random.choice(USUAL_NAMES) if self.random.random() < 0.3 else None
        return Directory(name, self.random.choice(spellings), misfiled_name, self.random.choice([1, 3, 3]))

    def choose_photo(self, is_preferred):
        """Return a curated best copy, half of the time from those for which `is_preferred` holds."""
        rows = self.scenario.driver.list_photos()
        if any(row.state == "pending" for row in rows.values()):
            self.run_action("curate_photos")
            rows = self.scenario.driver.list_photos()
        photos = [photo for photo in self.model.list_required_photos() if rows[photo.sha256].reason != "duplicate"]
        if (preferred_photos := list(filter(is_preferred, photos))) and self.random.random() < 0.5:
            photos = preferred_photos
        return self.random.choice(photos)

    def list_unused_names(self, volunteer):
        return [name for name in NAMES_BY_VOLUNTEER.get(volunteer, ())[1:] if not self.model.find_person(name)]

    def list_erased_names(self):
        return [name for name in self.model.list_erased_names() if name in VOLUNTEERS_BY_NAME]

    def list_blocked_photos(self):
        return [photo for photo in self.model.photos.values() if photo.is_erased and photo.crops]

    def list_exportable_datasets(self):
        return [name for name, owners in self.model.datasets.items() if len(owners) > 6]


def run_every_rule(action_counts):
    """A few examples may miss a rule, because Hypothesis disables some in each. This order meets all preconditions."""
    machine = ProjectMachine(action_counts)
    try:
        machine.create_project(Random(0))
        machine.export_dataset("folders")
        machine.decide_photo("drop")
        machine.reassign_photo()
        machine.rename_person()
        machine.import_roster()
        machine.merge_people()
        machine.move_project()
        while not machine.list_blocked_photos():
            machine.forget_person()
        machine.copy_erased_photo()
        machine.add_source()
        machine.curate_photos()
        machine.freeze_dataset()
        machine.remove_source()
    finally:
        machine.teardown()


def run_machine(random_seed, example_count, step_count):
    action_counts = Counter()
    run_every_rule(action_counts)
    assert action_counts.keys() == ACTIONS
    machine_settings = settings(
        max_examples=example_count,
        stateful_step_count=step_count,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(random_seed)(lambda: ProjectMachine(action_counts)), settings=machine_settings)
    print(f"{action_counts.total()} actions: {dict(action_counts)}")


def test_project_keeps_invariants_in_short_run():
    run_machine(random_seed=2, example_count=4, step_count=20)


@pytest.mark.slow
def test_project_keeps_invariants_in_long_run():
    run_machine(random_seed=1, example_count=20, step_count=40)


@pytest.fixture
def scenario(tmp_path):
    return ProjectScenario(tmp_path)


def collect_people(scenario, *directories):
    """Every action of `scenario` asserts the invariants, so the tests below are sequences of actions."""
    scenario.add_source("north", [Directory(name) if isinstance(name, str) else name for name in directories])
    scenario.collect_photos()


def test_freeze_omits_erased_name_from_origin_of_reassigned_photo(scenario):
    collect_people(scenario, Directory("Al Gore", misfiled_name="Li Na"), "Li Na")
    scenario.curate_photos()
    scenario.reassign_photo("north/Al_Gore/Al_Gore_0004.png", "Li Na")
    scenario.forget_person("Al Gore")
    scenario.collect_photos()
    scenario.freeze_dataset()


def test_forget_blocks_photo_reassigned_to_person_after_source_is_removed(scenario):
    collect_people(scenario, Directory("Al Gore", misfiled_name="Li Na"), "Wei Li")
    scenario.curate_photos()
    scenario.reassign_photo("north/Al_Gore/Al_Gore_0004.png", "Li Na")
    scenario.remove_source("north")
    scenario.forget_person("Li Na")
    collect_people(scenario)


def test_forget_reaches_unlabeled_samples_after_source_is_removed(scenario):
    collect_people(scenario, Directory("0", photo_count=1), "Li Na", "Wei Li")
    scenario.freeze_dataset()
    assert any(sample.name is None for sample in scenario.driver.read_samples("v1"))
    scenario.remove_source("north")
    scenario.forget_person(scenario.model.people[0].name)


def test_forget_before_curate_keeps_photos_of_misfiled_person(scenario):
    directory = Directory("Al Gore", misfiled_name="Li Na", photo_count=1)
    collect_people(scenario, directory, "Wei Li", "Li Wei", "Li Na", "Lina Medina", "Ann Lee", "Mary Ann Lee")
    scenario.forget_person("Al Gore")


def test_import_roster_keeps_omitted_alias_that_names_directory(scenario):
    scenario.import_roster({"Al Gore": "Albert Gore"})
    collect_people(scenario, "Albert Gore", "Li Na")
    scenario.curate_photos()
    scenario.decide_photo("north/Albert_Gore/Albert_Gore_0001.png", "drop")
    scenario.driver.import_roster([("Al Gore", "Gore Al", "")])
    scenario.collect_photos()
