"""The benchmark protocols. To add one, write a module with a reader function and add an entry to `PROTOCOLS`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from curation.errors import FacemillError
from trainer.evaluation.protocols import (
    all_pairs,
    calfw,
    cfp,
    fewshot,
    ijb,
    insightface_bin,
    lfw,
    megaface,
    path_pairs,
    rfw,
    sllfw,
    ytf,
)
from trainer.evaluation.protocols.base import Benchmark, BenchmarkConfig
from trainer.evaluation.protocols.pair_list import PairListBenchmark
from trainer.evaluation.roc import validate_fars


class ProtocolSpec(NamedTuple):
    read: Callable[[BenchmarkConfig], Benchmark]
    filename_pattern: str = ""
    """A regular expression for the lowercase file name under which the protocol's list is published."""
    options: tuple[str, ...] = ("pairs", "images", "far", "groups")
    """The `BenchmarkConfig` fields that the protocol accepts."""


_MEGAFACE_OPTIONS = ("pairs", "images", "far", "distractors", "distractor_images", "noise")

PROTOCOLS = {
    "lfw": ProtocolSpec(lfw.read_lfw),
    "mfr2": ProtocolSpec(lfw.read_lfw),
    "calfw": ProtocolSpec(calfw.read_calfw, r"pairs_calfw\.txt"),
    "cplfw": ProtocolSpec(calfw.read_calfw, r"pairs_cplfw\.txt"),
    "sllfw": ProtocolSpec(sllfw.read_sllfw, r"pair_sllfw\.txt"),
    "cfp": ProtocolSpec(cfp.read_cfp, r"protocol|pair_list_[fp]\.txt"),
    "rfw": ProtocolSpec(rfw.read_rfw, r"txts|(african|asian|caucasian|indian)_pairs\.txt"),
    "ytf": ProtocolSpec(ytf.read_ytf, r"splits(_corrected)?\.txt"),
    "bin": ProtocolSpec(insightface_bin.read_insightface_bin, r".*\.bin", ("pairs", "far")),
    "ijb": ProtocolSpec(ijb.read_ijb, r".*_template_pair_label\.txt|meta", ("pairs", "images", "far")),
    "megaface": ProtocolSpec(megaface.read_megaface, r"facescrub.*\.json", _MEGAFACE_OPTIONS),
    "paths": ProtocolSpec(path_pairs.read_path_pairs),
    "all-pairs": ProtocolSpec(all_pairs.read_all_pairs, options=("images", "far")),
    "few-shot": ProtocolSpec(fewshot.read_few_shot, options=("images", "people", "shots")),
}


def resolve_protocol_name(test: BenchmarkConfig) -> str:
    """Return the key in `PROTOCOLS`: `test.protocol`, else the one that matches the list's file name, else "lfw"."""
    if test.protocol is None:
        filename = test.pairs_path.name.lower()
        for name, spec in PROTOCOLS.items():
            if spec.filename_pattern and re.fullmatch(spec.filename_pattern, filename):
                return name
        return "lfw"
    if test.protocol.lower() not in PROTOCOLS:
        raise FacemillError(f"There is no protocol {test.protocol!r}. Choose one of {', '.join(PROTOCOLS)}.")
    return test.protocol.lower()


def read_benchmark(test: BenchmarkConfig) -> Benchmark:
    """Read and validate the files of `test`, so that bad input raises FacemillError before any photo is embedded."""
    name = resolve_protocol_name(test)
    spec = PROTOCOLS[name]
    default_test = BenchmarkConfig(test.name, test.protocol, mask=test.mask)
    for option, value in vars(test).items():
        if option not in spec.options and value != getattr(default_test, option):
            raise FacemillError(f"The protocol {name} takes no --{option.replace('_', '-')}. Check --protocol.")
    benchmark = spec.read(test)
    validate_fars(test.far, benchmark.impostor_count)
    if test.groups and isinstance(benchmark, PairListBenchmark):
        return benchmark.assign_groups(test.groups)
    return benchmark
