"""The TOML file that says what to compare."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from curation.config import loader
from curation.config.loader import require_setting
from curation.config.settings import FreezeSettings
from curation.errors import FacemillError
from trainer import presets
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.result import ScorerName
from trainer.evaluation.suite import parse_tests

MAX_VARIANTS = 200

_VARIANT_KEYS = ("method", "preset", "dataset", "against", "shallow", "scorer")
_RESERVED_KEYS = {"seed": "seeds", "steps": "budget", "most_steps": "budget"}


@dataclass(frozen=True)
class ShallowPoolConfig:
    """Makes the unlabelled pool out of `people` training people, with `photos` each. Their names go unused."""

    people: int = 0
    photos: int = 1

    def __post_init__(self) -> None:
        require_setting(
            self.people >= 0 and self.photos >= 1, "shallow", "`people` of 0 or more, with `photos` of 1 or more"
        )


@dataclass(frozen=True)
class Variant:
    name: str
    method: str = "arcface"
    preset: str = "quick"
    dataset: str | None = None
    """Without one, the project is frozen as it stands, with the changes in `freeze`."""
    against: str | None = None
    """The variant that this one's gain is measured from."""
    scorer: ScorerName = "cosine"
    shallow: ShallowPoolConfig = field(default_factory=ShallowPoolConfig)
    freeze: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ComparisonPlan:
    seeds: int = 3
    budget: int = 40_000
    """How many faces each run sees."""
    variants: tuple[Variant, ...] = ()
    tests: tuple[BenchmarkConfig, ...] = ()

    def __post_init__(self) -> None:
        require_setting(1 <= self.seeds <= 100, "seeds", "from 1 to 100", self.seeds)
        require_setting(self.budget >= 1, "budget", "1 or more", self.budget)


def read_plan(path: Path) -> ComparisonPlan:
    """Parse the plan at `path` and validate every variant, so that errors surface before any training."""
    shared_settings = loader.read_toml(path)
    plan = loader.apply_overrides(
        ComparisonPlan(), {key: shared_settings.pop(key) for key in ("seeds", "budget") if key in shared_settings}
    )
    tests = parse_tests(shared_settings.pop("tests", {}), path)
    variant_tables = shared_settings.pop("variants", None)
    if not (
        isinstance(variant_tables, dict)
        and variant_tables
        and all(isinstance(table, dict) for table in variant_tables.values())
    ):
        raise FacemillError(f"{path} names no variants. Give each a table, as in [variants.baseline].")
    variants = list[Variant]()
    for name, table in variant_tables.items():
        try:
            variants += [
                _parse_variant(*sweep_entry)
                for sweep_entry in _expand_sweep(name, presets.merge_overrides(shared_settings, table))
            ]
            require_setting(len(variants) <= MAX_VARIANTS, "variants", f"at most {MAX_VARIANTS}")
        except FacemillError as error:
            raise FacemillError(f"The variant {name!r} of {path}: {error}") from None
    variant_names = [variant.name for variant in variants]
    for variant in variants:
        if variant.against not in (None, *variant_names):
            raise FacemillError(
                f"{variant.name!r} is measured against {variant.against!r}, which is no variant. Choose one of "
                f"{', '.join(map(repr, variant_names))}."
            )
    variants = [replace(variant, against=variant.against or variant_names[0]) for variant in variants]
    return replace(plan, tests=tests, variants=tuple(variants))


def _expand_sweep(name: str, table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """One variant for each combination of the values in the table's `sweep`."""
    axes = dict(_flatten_table(table.pop("sweep", {}), ""))
    require_setting(
        all(key and isinstance(axis_values, list) and axis_values for key, axis_values in axes.items()),
        "sweep",
        "a table of lists of values",
    )
    require_setting(prod(map(len, axes.values())) <= MAX_VARIANTS, "sweep", f"at most {MAX_VARIANTS} combinations")
    for values in product(*axes.values()):
        overrides = dict(zip(axes, values, strict=True))
        yield (
            " ".join([name, *(f"{key}={value}" for key, value in overrides.items())]),
            presets.merge_overrides(table, overrides),
        )


def _flatten_table(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for subkey, child in value.items():
            yield from _flatten_table(child, f"{key}.{subkey}" if key else subkey)
    else:
        yield key, value


def _parse_variant(name: str, table: dict[str, Any]) -> Variant:
    for key in table.keys() & _RESERVED_KEYS.keys():
        raise FacemillError(f"compare sets {key} itself. Write {_RESERVED_KEYS[key]} at the top of the file instead.")
    variant = loader.apply_overrides(Variant(name), {key: table.pop(key) for key in _VARIANT_KEYS if key in table})
    freeze_overrides = table.pop("freeze", {})
    require_setting(isinstance(freeze_overrides, dict), "freeze", "a table of [freeze] settings")
    loader.apply_overrides(FreezeSettings(), freeze_overrides, "freeze.")
    if freeze_overrides and variant.dataset:
        raise FacemillError("a frozen dataset never changes, so give either dataset or freeze settings.")
    if variant.scorer == "relation" and variant.method != "webly":
        raise FacemillError(f'only the method webly has a relation model, so {variant.method} needs scorer = "cosine".')
    presets.resolve_preset(variant.method, variant.preset, table)
    return replace(variant, freeze=freeze_overrides, settings=table)
