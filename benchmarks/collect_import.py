"""The time and peak memory of `add` on a long URL list. No URL is requested.

python -m benchmarks.collect_import [URL_COUNT]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main(url_count):
    with tempfile.TemporaryDirectory() as temporary_directory:
        urls_path = Path(temporary_directory, "urls.csv")
        with urls_path.open("w") as file:
            file.write("url,person,license,author\n")
            for index in range(url_count):
                url = f"https://host{index % 5000}.invalid/photos/{index * 2654435761 % 2**32:08x}/{index}_large.jpg"
                file.write(f"{url},Person {index % 50_000},CC BY 4.0,Author {index % 9000}\n")
        command = [sys.executable, "-m", "app", "-C", Path(temporary_directory, "project")]
        subprocess.run([*command, "init"], check=True, stdout=subprocess.DEVNULL)
        start_time = time.perf_counter()
        subprocess.run([*command, "add", urls_path], check=True)
        seconds = time.perf_counter() - start_time
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1024:,.0f} MB at most")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
