"""A curated project with a dataset and a run, in which one person appears in every kind of record."""

import io
import json
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image
from sqlalchemy import select

from app import settings
from app.services import stages
from crawler.registry.add import add_source
from curation.catalog.tables.analysis import Embedding, FaceRow
from curation.catalog.tables.collection import Photo
from curation.datasets.format import FrozenDataset
from curation.enums import ReviewAction, SourceRole
from curation.erasure import service
from curation.project import Project
from curation.review import decisions
from tests.support import http_server, projects
from tests.support.decisions import commit_decisions
from tests.support.small_runs import train_small_run

PERSON_NAME = "Zébulon Quirk"
PERSON_DIRECTORY = "Zebulon_Quirk"
DEFAULT_SETTINGS = settings.ProjectSettings()


@dataclass(frozen=True)
class ErasureTemplate:
    root: Path
    """Contains `project` and its sources: `photos`, `pool` and `urls.csv`."""
    server: http_server.MockHttpServer
    friend_name: str
    """The erased person is an untagged bystander in this person's `party.jpg`."""
    other_name: str
    """Shares `both.jpg` with the erased person, and both are tagged in it."""
    remaining_names: list[str]

    def copy_project(self, directory):
        return Project(shutil.copytree(self.root / "project", directory))


def compose_group_photo(*paths):
    """Return a JPEG with the first photo large and central, and up to two others smaller at its sides."""
    canvas = Image.new("RGB", (250 + 2 * 130, 250))
    canvas.paste(Image.open(paths[0]), (130, 0))
    for left, path in zip((0, 380), paths[1:], strict=False):
        canvas.paste(Image.open(path).crop((50, 25, 200, 225)).resize((130, 173)), (left, 40))
    canvas.save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


def build_erasure_project(root, server):
    lfw_name, friend_name, other_name, *remaining_names = projects.copy_lfw_people(root / "photos", 12, photo_count=5)
    (root / "photos" / lfw_name).rename(root / "photos" / PERSON_DIRECTORY)
    template = ErasureTemplate(root, server, friend_name, other_name, remaining_names)
    _write_local_sources(template, lfw_name)
    _write_url_source(template, lfw_name)

    settings.create_settings_file(root / "project")
    project = Project(root / "project")
    http_server.import_roster_text(project, f"name,aliases,group\n{PERSON_NAME},Zebulon Quirk;Zebby,Caucasian\n")
    add_source(project, str(root / "pool"), SourceRole.UNLABELED)
    add_source(project, str(root / "urls.csv"), allow_hosts=["127.0.0.1"])
    projects.add_and_collect(project, root / "photos")
    record_decision(project, projects.run_curation(project)[f"{PERSON_DIRECTORY}/1.jpg"]["id"], ReviewAction.KEEP)
    dataset = curate_and_freeze(project, "v1")
    train_small_run("arcface", dataset, project.get_run_directory("first"), {"steps": 2, "anchor": 0.0})
    log_text = f"kept\n/x/{PERSON_DIRECTORY}\n{json.dumps(PERSON_NAME)}\nGET {server.url}/0.jpg\n"
    http_server.write_file_tree(project.root, {"logs/1.log": log_text.encode()})
    project.catalog.engine.dispose()
    return template


def _write_local_sources(template, lfw_name):
    get_path = projects.get_lfw_photo_path
    shared_photo = compose_group_photo(get_path(template.other_name, 5), get_path(lfw_name, 5))
    crowd_paths = [get_path(name, 6) for name in (template.friend_name, *template.remaining_names[:2])]
    group_photos = {
        f"{PERSON_DIRECTORY}/both.jpg": shared_photo,
        f"{template.other_name}/both.jpg": shared_photo,
        f"{template.friend_name}/party.jpg": compose_group_photo(
            get_path(template.friend_name, 5), get_path(lfw_name, 6)
        ),
        f"{template.friend_name}/crowd.jpg": compose_group_photo(*crowd_paths),
    }
    http_server.write_file_tree(template.root / "photos", group_photos)
    pool_names = projects.copy_lfw_people(template.root / "unused", 3, 1, 30)
    pool_photos = {f"{index}.jpg": get_path(name, 0).read_bytes() for index, name in enumerate(pool_names)}
    http_server.write_file_tree(template.root / "pool", pool_photos | {"him.jpg": get_path(lfw_name, 7).read_bytes()})


def _write_url_source(template, lfw_name):
    rows = [
        (lfw_name, 8, f"{PERSON_DIRECTORY},Pat Lens,,CC BY 4.0"),
        (template.friend_name, 7, f"{template.friend_name},{PERSON_NAME},At the {PERSON_NAME} memorial,CC BY 2.0"),
        (template.other_name, 7, f"{template.other_name},Pat Lens,,CC BY-NC 2.0"),
        (template.other_name, 8, f"{template.other_name},Pat Lens,,CC BY-NC 2.0"),
    ]
    csv_lines = ["url,person,author,caption,license"]
    for index, (name, photo_index, cells) in enumerate(rows):
        template.server.routes[f"/{index}.jpg"] = projects.get_lfw_photo_path(name, photo_index).read_bytes()
        csv_lines.append(f"{template.server.url}/{index}.jpg,{cells}")
    (template.root / "urls.csv").write_text("\n".join(csv_lines), "utf-8")


def curate_and_freeze(project, name, **overrides):
    projects.run_curation(project)
    freeze_settings = replace(DEFAULT_SETTINGS.freeze, holdout=0, balance="none", **overrides)
    return stages.freeze_dataset(project, name, replace(DEFAULT_SETTINGS, freeze=freeze_settings), curated=True)


def record_decision(project, tag_id, action):
    with project.catalog.read() as connection:
        expected_version = decisions.read_latest_decision_ids(connection, [tag_id])[tag_id]
    commit_decisions(project, [decisions.DecisionRequest(tag_id, action, expected_version)], "rita")


def erase_subject(project, subject, kind=None, by_face=False):
    preview = service.preview_erasure(project, subject, kind, DEFAULT_SETTINGS.curate if by_face else None)
    return service.execute_erasure(project, preview)


def read_all_project_bytes(project):
    """Another process reads the catalog, as closing its files in this one would release SQLite's locks on them."""
    paths = [path for path in project.root.rglob("*") if path.is_file()]
    catalog_paths = [path for path in paths if path.name.startswith("catalog.sqlite")]
    catalog_bytes = subprocess.run(["cat", *catalog_paths], input=b"", capture_output=True, check=True).stdout
    path_bytes = b"\0".join(bytes(path.relative_to(project.root)) for path in paths)
    return path_bytes + catalog_bytes + b"".join(path.read_bytes() for path in paths if path not in catalog_paths)


def find_photo_traces(project, origins):
    """Return byte strings that identify the photos of `origins` in the project: files, hashes, embeddings and crops."""
    hashes = {row["sha256"] for key, row in projects.get_rows_by_path(project).items() if key in origins}
    with project.catalog.read() as connection:
        vectors = connection.scalars(
            select(Embedding.vector).join(FaceRow).join(Photo).where(Photo.sha256.in_(hashes))
        ).all()
    crops = [sample.jpeg for sample in FrozenDataset(project.get_dataset_directory("v1")) if sample.photo in hashes]
    signatures = [data[len(data) // 2 :][:64] for data in [*crops, *map(project.store.get, hashes)]]
    signatures += [digest.encode() for digest in hashes]
    signatures += [vector.tobytes()[:32] for vector in vectors if len(vector) == 128]
    project_bytes = read_all_project_bytes(project)
    return [signature for signature in signatures if signature in project_bytes]
