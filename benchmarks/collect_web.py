"""`add` plus `collect` against img2dataset, on the same URLs from nginx on loopback.

    python -m benchmarks.collect_web PATH_TO_IMG2DATASET [--urls 10000] [--rounds 3] [--case near|far] [--sweep]

img2dataset needs an environment of its own. The `far` case needs nginx's echo module, and Linux for its 50 addresses.
"""

import argparse
import compileall
import itertools
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PHOTO_DIRECTORY = Path(__file__).parents[2] / "shared/faces/lfw/deep"
HOSTS = [f"127.0.0.{number}" for number in range(1, 51)]
CORE_COUNT = len(os.sched_getaffinity(0))

# Each case's URL prefix, hosts, Facemill's --per-host, and the fastest img2dataset settings that --sweep found.
CASES = {
    "near": ("", HOSTS[:1], 32, (CORE_COUNT, 16, "parquet")),
    "far": ("/far", HOSTS, 16, (CORE_COUNT, 256, "parquet")),
}
SWEEP_SETTINGS = {
    "near": [
        *((CORE_COUNT, threads, "parquet") for threads in (8, 16, 32, 64, 256)),
        *((2 * CORE_COUNT, threads, "parquet") for threads in (8, 32)),
        *((CORE_COUNT, 32, layout) for layout in ("webdataset", "files")),
    ],
    "far": [
        (processes, threads, "parquet") for processes in (CORE_COUNT, 2 * CORE_COUNT) for threads in (256, 512, 1024)
    ],
}

NGINX_CONFIG = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{ worker_connections 8192; }}
http {{
    access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000; default_type image/jpeg;
    server {{
        {listen}
        root www;
        location ~ ^/far(/.*) {{ echo_sleep 0.2; echo_exec $1; }}
    }}
}}
"""


def write_photos(directory, count):
    """Write `count` distinct files, so that the store deduplicates none. Return (filename, person) rows."""
    directory.mkdir()
    rows = []
    for index, path in zip(range(count), itertools.cycle(sorted(PHOTO_DIRECTORY.glob("*/*.jpg")))):
        (directory / f"{index}.jpg").write_bytes(path.read_bytes() + str(index).encode())
        rows.append((f"{index}.jpg", path.parent.name))
    return rows


@contextmanager
def run_nginx(directory):
    """Serve `directory/www` on every address in `HOSTS`, and yield the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    listen = " ".join(f"listen {host}:{port} backlog=4096;" for host in HOSTS)
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(listen=listen))
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "error.log"]) as server:
        try:
            time.sleep(0.5)
            yield port
        finally:
            server.terminate()


def time_commands(*commands):
    """Run `commands` in order. Return their total wall time in seconds and the last one's stdout."""
    os.sync()
    start_time = time.perf_counter()
    for command in commands:
        environment = os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1"}
        result = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, env=environment)
    return time.perf_counter() - start_time, result.stdout


def time_facemill(output_directory, urls_path, count, per_host):
    """Return the seconds that `add` and `collect` take to download `count` URLs into a new project."""
    command = [sys.executable, "-m", "app", "-C", output_directory]
    time_commands([*command, "init"])
    add_command = [*command, "add", urls_path, "--allow-host", "127.0.0.0/24", "--per-host", per_host]
    seconds, output = time_commands(add_command, [*command, "collect"])
    assert f"Collected {count:,} photos; 0 failed" in output, output
    assert sum(1 for _ in output_directory.glob("store/??/*")) == count
    return seconds


def time_img2dataset(program, output_directory, urls_path, count, processes, threads, output_format):
    """Return img2dataset's seconds without resizing, re-encoding, hashing or EXIF, and with one shard per process."""
    options = {
        "url_list": urls_path,
        "input_format": "csv",
        "caption_col": "person",
        "output_folder": output_directory,
        "output_format": output_format,
        "processes_count": processes,
        "thread_count": threads,
        "number_sample_per_shard": -(-count // processes),
        "resize_mode": "no",
        "disable_all_reencoding": True,
        "extract_exif": False,
        "compute_hash": None,
    }
    seconds, _ = time_commands([program, *(f"--{name}={value}" for name, value in options.items())])
    saved_count = sum(json.loads(path.read_text())["successes"] for path in output_directory.glob("*_stats.json"))
    assert saved_count == count, saved_count
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("img2dataset")
    parser.add_argument("--urls", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--sweep", action="store_true", help="time img2dataset's settings instead")
    arguments = parser.parse_args()
    count = arguments.urls
    for package in ("app", "crawler", "curation", "trainer"):  # as pip has done for img2dataset
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        output_directories = (directory / f"out{number}" for number in itertools.count())
        rows = write_photos(directory / "www", count)
        with run_nginx(directory) as port:
            for case in arguments.case or CASES:
                prefix, hosts, per_host, best_settings = CASES[case]
                urls_path = directory / f"{case}.csv"
                lines = (
                    f"http://{hosts[index % len(hosts)]}:{port}{prefix}/{filename},{person}\n"
                    for index, (filename, person) in enumerate(rows)
                )
                urls_path.write_text("url,person\n" + "".join(lines))
                if arguments.sweep:
                    for setting in SWEEP_SETTINGS[case]:
                        seconds = time_img2dataset(
                            arguments.img2dataset, next(output_directories), urls_path, count, *setting
                        )
                        print(f"{case}: img2dataset {setting} {seconds:.2f} s", flush=True)
                    continue
                facemill_times, img2dataset_times = [], []
                for _ in range(arguments.rounds):
                    facemill_times.append(time_facemill(next(output_directories), urls_path, count, per_host))
                    img2dataset_times.append(
                        time_img2dataset(
                            arguments.img2dataset, next(output_directories), urls_path, count, *best_settings
                        )
                    )
                for name, times in (("Facemill", facemill_times), ("img2dataset", img2dataset_times)):
                    times_text = ", ".join(f"{seconds:.2f}" for seconds in times)
                    print(f"{case}: {name} {count / statistics.median(times):,.0f} URLs/s ({times_text} s)")
                speedup = statistics.median(img2dataset_times) / statistics.median(facemill_times)
                print(f"{case}: {speedup:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
