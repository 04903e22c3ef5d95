"""Synchronizes dataset and run directories between the object storage and one machine.

Each file is stored under a key that contains its hash. The directory's manifest, which maps file names to hashes, is
written last, so a stored directory changes atomically.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from curation.errors import FacemillError
from curation.files import atomic
from curation.files.hashing import compute_file_sha256
from curation.layout import DATASET_INFO_FILE, LOCKS_DIRECTORY
from curation.store.object_storage import ObjectMissingError, ObjectStorage

_STATE_FILE = ".mirror"
_COMMIT_FILES = (DATASET_INFO_FILE, "run.json")
"""Readers treat a directory that has one of these as complete, so they are downloaded last."""
_IMMUTABLE_SUFFIXES = (".bin", ".safetensors")
"""Such files are replaced, but never modified in place."""
_MAX_ATTEMPTS = 5


class _FileState(NamedTuple):
    """A local file at the time of its last transfer."""

    digest: str
    size: int
    mtime_ns: int


class _DirectoryState(NamedTuple):
    """The contents of `_STATE_FILE`."""

    version: str | None
    """The version of the manifest that was downloaded. None after a push."""
    files: dict[str, _FileState]


class DirectorySync:
    """Pushes and pulls the subdirectories of `root / kind`. `kind`, `datasets` or `runs`, is also the key prefix."""

    def __init__(self, storage: ObjectStorage, root: Path, kind: str) -> None:
        self.directory = root / kind
        self._storage = storage
        self._kind = kind
        self._manifest_prefix = f"lists/{kind}"
        self._lock_path = root / LOCKS_DIRECTORY / f"mirror-{kind}"

    def pull(self, name: str | None = None) -> None:
        """Update the local copy of `name`, or of every directory. A copy that is no longer in the store is deleted."""
        with FileLock(self._lock_path):
            versions = dict(self._storage.list_objects(self._manifest_prefix))
            directory_names = {path.parent.name for path in self.directory.glob(f"*/{_STATE_FILE}")} | set(versions)
            if name:
                directory_names &= {name}
            for directory_name in directory_names:
                if directory_name not in versions:
                    shutil.rmtree(self.directory / directory_name)
                elif self._read_state(directory_name).version != versions[directory_name]:
                    self._download_directory(directory_name, versions[directory_name])

    def list_names(self) -> set[str]:
        """Return the names of the directories in the store."""
        return {name for name, _ in self._storage.list_objects(self._manifest_prefix)}

    def refresh_copies(self) -> None:
        """Update the existing local copies, and delete every local directory that was never synchronized."""
        for directory in filter(Path.is_dir, list(self.directory.glob("*"))):
            with FileLock(self._lock_path):
                if not (directory / _STATE_FILE).is_file():
                    shutil.rmtree(directory)
                    continue
            self.pull(directory.name)

    def push(self, name: str) -> None:
        """Make the stored directory `name` equal to the local one. The caller must be its only writer."""
        prefix = f"{self._kind}/{name}"
        with FileLock(self._lock_path):
            stored_keys = {key for key, _ in self._storage.list_objects(prefix)}
            previous_files = self._read_state(name).files
            files = {}
            for file_name, path in self._list_files(name).items():
                state = previous_files.get(file_name)
                with suppress(FileNotFoundError):  # a running trainer may delete the file
                    if state and _is_unmodified(path, state) and f"{state.digest}/{file_name}" in stored_keys:
                        files[file_name] = state
                    else:
                        files[file_name] = self._upload_file(name, file_name, path)
            manifest = {file_name: state.digest for file_name, state in files.items()}
            self._storage.put(f"{self._manifest_prefix}/{name}", json.dumps(manifest, sort_keys=True).encode())
            for key in stored_keys - {f"{digest}/{file_name}" for file_name, digest in manifest.items()}:
                self._storage.delete(f"{prefix}/{key}")
            self._write_state(name, _DirectoryState(None, files))

    def push_all(self) -> None:
        """Push every complete local directory."""
        commit_paths = [path for file_name in _COMMIT_FILES for path in self.directory.glob(f"[!.]*/{file_name}")]
        for name in {path.parent.name for path in commit_paths}:
            self.push(name)

    def delete_orphans(self) -> None:
        """Delete the stored files of directories that have no manifest. No other process may be pushing a new one."""
        directory_names = self.list_names()
        for key, _ in list(self._storage.list_objects(self._kind)):
            if key.partition("/")[0] not in directory_names:
                self._storage.delete(f"{self._kind}/{key}")

    def _upload_file(self, name: str, file_name: str, path: Path) -> _FileState:
        """Upload a snapshot of `path`, so that a concurrent write cannot make the contents differ from the hash."""
        stat = path.stat()
        snapshot_path = path.with_name(f".sending{atomic.PARTIAL_SUFFIX}")
        snapshot_path.unlink(missing_ok=True)
        try:
            if path.suffix in _IMMUTABLE_SUFFIXES:
                snapshot_path.hardlink_to(path)
            else:
                shutil.copyfile(path, snapshot_path)
            digest = compute_file_sha256(snapshot_path)
            self._storage.upload(f"{self._kind}/{name}/{digest}/{file_name}", snapshot_path)
        finally:
            snapshot_path.unlink(missing_ok=True)
        return _FileState(digest, stat.st_size, stat.st_mtime_ns)

    def _download_directory(self, name: str, version: str) -> None:
        """Download the files whose hash changed, and delete the local files that the manifest does not list."""
        files = self._read_state(name).files
        for _ in range(_MAX_ATTEMPTS):
            with suppress(ObjectMissingError):  # a concurrent push replaced the manifest, so read it again
                manifest = json.loads(self._storage.get(f"{self._manifest_prefix}/{name}"))
                for file_name in sorted(manifest, key=lambda file_name: file_name in _COMMIT_FILES):
                    if file_name not in files or files[file_name].digest != manifest[file_name]:
                        files[file_name] = self._download_file(name, file_name, manifest[file_name])
                break
        else:
            raise self._storage.create_error(f"a file of {self._kind}/{name} is missing")
        for file_name, path in self._list_files(name).items():
            if file_name not in manifest:
                path.unlink()
        self._write_state(name, _DirectoryState(version, {file_name: files[file_name] for file_name in manifest}))

    def _download_file(self, name: str, file_name: str, digest: str) -> _FileState:
        prefix = f"{self._kind}/{name}"
        path = (self.directory / name / file_name).resolve()
        if not path.is_relative_to(self.directory.resolve()):
            raise FacemillError(
                f"The store's manifest of {prefix} is damaged: {file_name!r} is not a path in it. Restore a backup."
            )
        with atomic.open_staging_path(path) as temporary_path:
            self._storage.download(f"{prefix}/{digest}/{file_name}", temporary_path)
            if compute_file_sha256(temporary_path) != digest:
                raise FacemillError(f"The store's copy of {prefix}/{file_name} is damaged. Restore a backup.")
        stat = path.stat()
        return _FileState(digest, stat.st_size, stat.st_mtime_ns)

    def _list_files(self, name: str) -> dict[str, Path]:
        """Return the local files by relative POSIX path, except hidden ones, which are locks and caches."""
        directory = self.directory / name
        paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*")}
        return {file_name: path for file_name, path in paths.items() if "/." not in f"/{file_name}" and path.is_file()}

    def _read_state(self, name: str) -> _DirectoryState:
        path = self.directory / name / _STATE_FILE
        if not path.is_file():
            return _DirectoryState(None, {})
        state = json.loads(path.read_bytes())
        files = {file_name: _FileState(*values) for file_name, values in state["files"].items()}
        return _DirectoryState(state["version"], files)

    def _write_state(self, name: str, state: _DirectoryState) -> None:
        atomic.write_bytes_atomically(self.directory / name / _STATE_FILE, json.dumps(state._asdict()).encode())


def _is_unmodified(path: Path, state: _FileState) -> bool:
    stat = path.stat()
    return (stat.st_size, stat.st_mtime_ns) == (state.size, state.mtime_ns)
