"""Reruns the benchmarks of docs/benchmarks.md, one after another. Allow two to four hours on two cores for all."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FACES_DIRECTORY = "../shared/faces"
MOBILEFACENET_PATH = "../shared/models/mobilefacenet.onnx"
EMBEDDER_ARGUMENTS = ["", "--embedder=../shared/models/mobilefacenet.onnx"]
SHORT_PAPER_ARGUMENTS = "--preset=paper --set=batch=16 --set=webly.ways=2 --set=webly.queries=1 --set=webly.web=false"

BENCHMARK_ARGUMENTS = {
    "analysis": EMBEDDER_ARGUMENTS,
    "growth": [""],
    "scale": [""],
    "detection": [""],
    "lfw_pairs": [f"{FACES_DIRECTORY}/lfw/pairsDevTest.txt {FACES_DIRECTORY}/lfw/test"],
    "model_variants": [f"{MOBILEFACENET_PATH} {{work}}/wide.onnx"],
    "labels": ["", f"--embedder={MOBILEFACENET_PATH}"],
    "fairness": [""],
    "duplicates": EMBEDDER_ARGUMENTS,
    "lookalikes": EMBEDDER_ARGUMENTS,
    "audit": ["{cleanlab}"],
    "collect_web": ["{img2dataset}"],
    "collect_import": [""],
    "label_import": [""],
    "mask_fit": [FACES_DIRECTORY],
    "mask_detection": [FACES_DIRECTORY],
    "mask_speed": [f"{FACES_DIRECTORY}/lfw/shallow"],
    "train_accuracy": [f"{FACES_DIRECTORY}/lfw {{work}}"],
    "train_speed": [
        f"{FACES_DIRECTORY}/lfw {{work}} {extra}" for extra in (SHORT_PAPER_ARGUMENTS, "", "--set=backbone=small")
    ],
    "loader": [f"{FACES_DIRECTORY}/lfw {{work}}"],
    "gpu": ["--device=cpu --tiny"],
    "evaluate_recipe": [f"{FACES_DIRECTORY} {{work}}/mobilefacenet --embedder={MOBILEFACENET_PATH}"],
    "evaluate_table": [f"{FACES_DIRECTORY} {{work}}"],
    "methods": [f"{FACES_DIRECTORY} {MOBILEFACENET_PATH} {{work}} --no-train"],
    "evaluate_scale": ["ijb", "megaface"],
    "export": [""],
    "mxnet_reader": ["{mxnet}"],
    "export_erasure_search": EMBEDDER_ARGUMENTS,
    "python_api": [""],
    "dashboard": [""],
    "cluster": [f"--store={'seaweedfs' if shutil.which('weed') else 'moto'}"],
}
"""For each benchmark module, the argument line of each of its runs."""


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(BENCHMARK_ARGUMENTS)}")
    parser.add_argument("--img2dataset", default=shutil.which("img2dataset"), help="the executable for collect_web")
    parser.add_argument("--mxnet", help="the interpreter of an environment with mxnet, for mxnet_reader")
    parser.add_argument("--cleanlab", help="the interpreter of an environment with the peers of audit")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the training benchmarks' project")
    options = parser.parse_args()
    failed_names = []
    if unknown_names := set(options.names) - set(BENCHMARK_ARGUMENTS):
        parser.error(f"there is no benchmark {unknown_names.pop()}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        substitutions = {"work": options.keep or temporary_directory, "img2dataset": options.img2dataset}
        substitutions |= {"mxnet": options.mxnet, "cleanlab": options.cleanlab}
        for name in options.names or BENCHMARK_ARGUMENTS:
            print(f"\n## {name}\n", flush=True)
            if name == "collect_web" and not options.img2dataset:
                print("Skipped: install img2dataset in an environment of its own, and name it with --img2dataset.")
                continue
            if name == "mxnet_reader" and not options.mxnet:
                print("Skipped: install mxnet in an environment of its own, and name its interpreter with --mxnet.")
                continue
            if name == "audit" and not options.cleanlab:
                print("Skipped: install cleanlab and imagededup separately, and name the interpreter with --cleanlab.")
                continue
            start_time = time.monotonic()
            for argument_line in BENCHMARK_ARGUMENTS[name]:
                arguments = [argument.format_map(substitutions) for argument in argument_line.split()]
                if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
                    failed_names.append(name)
            print(f"{name} took {time.monotonic() - start_time:.0f} s.", file=sys.stderr)
    sys.exit(f"Failed: {', '.join(failed_names)}." if failed_names else 0)


if __name__ == "__main__":
    main()
