from curation.files import walk
from tests.support import http_server


def test_walk_directory_follows_links_without_loops_or_parents(tmp_path):
    http_server.write_file_tree(
        tmp_path, {"in/run2/a.jpg": b"", "neighbour/b.jpg": b"", "far/c.jpg": b"", "in/out/d.jpg": b""}
    )
    for link, target in {"latest": "run2", "up": "..", "far": "../far", "far/loop": ".", "masked": "out"}.items():
        (tmp_path / "in" / link).symlink_to(target)
    files_by_directory = {
        str(directory): names for directory, names in walk.walk_directory(tmp_path / "in", tmp_path / "in/out")
    }
    assert files_by_directory == {"far": ["c.jpg"], "latest": ["a.jpg"], "run2": ["a.jpg"]}
