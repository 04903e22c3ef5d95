"""The time and peak memory of `add` on a long label file, with 50 photos a person.

python -m benchmarks.label_import [ROW_COUNT]

Every listed file exists: each person's directory is a symbolic link to one directory of 50 photos.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from app import settings

PHOTOS_PER_PERSON = 50


def write_dataset(directory, row_count):
    """Write `images/` and `labels.csv`, which has a label, a split and a box in each row."""
    (directory / "images/shared").mkdir(parents=True)
    for photo_index in range(PHOTOS_PER_PERSON):
        Image.new("RGB", (16, 16)).save(directory / f"images/shared/{photo_index:04}_01.jpg")
    with (directory / "labels.csv").open("w") as file:
        file.write("path,label,split,x,y,width,height\n")
        for row_index in range(row_count):
            label, photo_index = divmod(row_index, PHOTOS_PER_PERSON)
            if not photo_index:
                (directory / f"images/{label:07}").symlink_to("shared")
            split = "train" if label % 10 else "val"
            file.write(f"{label:07}/{photo_index:04}_01.jpg,{label},{split},{row_index % 7},2,8,9\n")


def main(row_count):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_dataset(directory, row_count)
        command = [sys.executable, "-m", "app", "-C", directory / "project"]
        settings.create_settings_file(directory / "project")
        start_time = time.perf_counter()
        subprocess.run([*command, "add", directory / "labels.csv", "--images", directory / "images"], check=True)
        seconds = time.perf_counter() - start_time
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1024:,.0f} MB at most")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
