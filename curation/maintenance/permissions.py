"""Keeps a project's data private where its root directory is open to every user."""

import stat
from contextlib import suppress

from curation.layout import CATALOG_FILE, DATA_DIRECTORIES, STORE_DIRECTORY
from curation.project import Project


def restrict_project_permissions(project: Project) -> None:
    """Restrict the catalog and the data directories, as `init` in an existing directory does not change its mode.

    A root that its group can write to is shared on purpose, so the group keeps its access.
    """
    root_mode = project.root.stat().st_mode
    if not root_mode & stat.S_IXOTH:
        return
    denied_bits = stat.S_IRWXO if root_mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG
    names = [name for name in DATA_DIRECTORIES if not (project.cluster and name == STORE_DIRECTORY)]
    for path in [*(project.root / name for name in names), *project.root.glob(f"{CATALOG_FILE}*")]:
        with suppress(OSError):  # it belongs to another user, or the file system is read-only or has no modes
            if path.name in names and not path.exists():
                path.mkdir()
            mode = stat.S_IMODE(path.stat().st_mode)
            if mode & denied_bits:
                path.chmod(mode & ~denied_bits)
