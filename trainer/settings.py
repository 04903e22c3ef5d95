"""The training settings. Their defaults are the papers' values, which `trainer.presets` overrides.

Field names are the keys of TOML files and of `run.json`. docs/training.md describes each one.
"""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Literal

from curation.config.loader import require_setting
from curation.files.run_records import InitKind, get_init_kind
from trainer.registry import BACKBONES, GRAPH_BACKBONE

if TYPE_CHECKING:
    type BackboneName = str
else:  # the settings loader validates against this, but a type checker cannot evaluate it
    type BackboneName = Literal[*BACKBONES]
type Streams = Literal["both", "spatial", "dct"]
type Fusion = Literal["stable", "literal", "none", "gated"]

_ADDED_KEY = "added"


def added_setting[T](default: T) -> T:
    """Declare a field that release 0.1 lacks. While it has its `default`, it is no part of a run's identity."""
    return field(default=default, metadata={_ADDED_KEY: True})


def get_identifying_values(settings: Any) -> dict[str, Any]:
    """Return the dataclass `settings` as nested tables, without each `added_setting` that has its default."""
    values = {}
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        if _ADDED_KEY not in setting.metadata or value != setting.default:
            values[setting.name] = get_identifying_values(value) if is_dataclass(value) else value
    return values


def _require_range(settings: object, key_prefix: str, names: str, minimum: float, maximum: float | None = None) -> None:
    """Raise FacemillError if a field in the space-separated `names` is set and outside the inclusive range."""
    upper_bound = 2**62 if maximum is None else maximum
    expected = f"{minimum:g} or more" if maximum is None else f"from {minimum:g} to {maximum:g}"
    for name in names.split():
        value = getattr(settings, name)
        if value is not None:
            require_setting(minimum <= value <= upper_bound, key_prefix + name, expected, value)


@dataclass(frozen=True)
class MarginSettings:
    """The `[margin]` table: the angular-margin softmax."""

    kind: Literal["arcface", "cosface", "sphereface"] = "arcface"
    size: float | None = None
    """None selects 0.5 radians for ArcFace, 0.35 for CosFace and a factor of 1.35 for SphereFace."""
    scale: float = 32
    weight: float = 1
    sample_rate: float = 1
    """The fraction of class centers in each step's softmax (Partial FC)."""

    def __post_init__(self) -> None:
        min_size, max_size = (1, 4) if self.kind == "sphereface" else (0, 1.5)
        _require_range(self, "margin.", "size", min_size, max_size)
        _require_range(self, "margin.", "scale", 1)
        _require_range(self, "margin.", "weight", 0)
        _require_range(self, "margin.", "sample_rate", 0.0001, 1)


@dataclass(frozen=True)
class DataSettings:
    """The `[data]` table: subsampling, synthetic masks and augmentation."""

    masks: float | None = None
    """The fraction of unmasked faces that are sampled with a synthetic mask. None uses the dataset's fraction."""
    mask_epochs: int = 1
    """After how many epochs a face's mask changes color, or in a small dataset shape too. 0 uses only stored copies."""
    most_faces: int | None = None
    jitter: float = 0.01
    """The maximum translation, as a fraction of the crop size. Rotation and zoom are proportional to it."""
    colour: float = 0
    """The strength of color jitter."""
    blur: float = 0
    """The fraction of each batch that is blurred."""
    erase: float = 0
    """The probability of random erasing."""
    prints: float = added_setting(0)
    """The probability that a synthetic mask gets a random print."""
    borders: float = added_setting(0)
    """The probability of the black borders that aligning a tightly cropped photo leaves."""

    def __post_init__(self) -> None:
        _require_range(self, "data.", "masks colour blur erase prints borders", 0, 1)
        _require_range(self, "data.", "jitter", 0, 0.25)
        _require_range(self, "data.", "mask_epochs", 0)
        _require_range(self, "data.", "most_faces", 16)


@dataclass(frozen=True)
class VirFaceSettings:
    """The `[virface]` table. `epochs`, `lr` and `milestones` apply to the refining stage."""

    use: Literal["virface", "virclass", "supervised", "uir", "npair", "cluster", "augment"] = "virface"
    epochs: float = 10
    lr: float = 0.1
    milestones: tuple[float, ...] = (3, 5, 7, 9)
    rounds: int = 5
    """The refining stage is divided into this many rounds, with the generator updated before each."""
    overlap: float = 0.8
    """The softmax probability above which an unlabeled face is attributed to a labeled person and excluded."""
    dedup: Literal["once", "batch", "off"] = "once"
    most_unlabeled: int | None = None
    weight: float = 1
    """The weight of the VirInstance, UIR or N-pair loss."""
    instances: int = 5
    over_instances: Literal["sum", "mean"] = "sum"
    detach: bool = False
    dropout: float = 0
    joint: bool = False
    generator_epochs: float = 4
    generator_lr: float = 0.1
    reconstruction: float = 1
    kl: float | None = None
    """The weight of the generator's KL divergence. None selects 1 / embedding_dim."""
    cluster_cosine: float = 0.6
    cluster_size: int = 1

    def __post_init__(self) -> None:
        _require_range(self, "virface.", "epochs generator_epochs", 0.001)
        _require_range(self, "virface.", "lr generator_lr weight reconstruction kl", 0)
        _require_range(self, "virface.", "rounds instances cluster_size most_unlabeled", 1)
        _require_range(self, "virface.", "overlap cluster_cosine", 0, 1)
        _require_range(self, "virface.", "dropout", 0, 0.9)


@dataclass(frozen=True)
class WeblySettings:
    """The `[webly]` table. `epochs` and `lr` apply to stage II."""

    streams: Streams | None = None
    """None selects both streams, or the spatial stream for a pre-trained backbone unless `fusion` is `gated`."""
    fusion: Fusion = "stable"
    """`gated` adds a DCT stream to a single-stream network, whose embeddings it leaves unchanged at first."""
    relation: tuple[int, ...] = (8192, 1024, 8)
    relation_weight: float = 1
    ways: int = 5
    shots: int = 1
    queries: int = 3
    loss: Literal["sce", "l1", "l2", "cosine"] = "sce"
    reverse_clean: float = 0
    reverse_web: float = 1
    """The weight of reverse cross-entropy in stage I and in stage II."""
    log_zero: float = -4
    mining_after: float = 0.5
    """The fraction of each stage that passes before semi-hard mining starts."""
    mining_margin: float = 4
    web: bool = True
    epochs: float = 120
    lr: float = 0.0001
    replay: bool = False
    """Whether stage II samples clean faces too."""
    curriculum: bool = True
    pace: float = 0.75
    """The fraction of stage II after which the curriculum has admitted every web face."""

    def __post_init__(self) -> None:
        _require_range(self, "webly.", "epochs", 0.001)
        _require_range(self, "webly.", "ways", 2)
        _require_range(self, "webly.", "shots queries", 1)
        _require_range(self, "webly.", "lr reverse_clean reverse_web mining_margin relation_weight", 0)
        _require_range(self, "webly.", "mining_after", 0, 1)
        _require_range(self, "webly.", "pace", 0.01, 1)
        _require_range(self, "webly.", "log_zero", -100, 0)
        has_valid_widths = min(self.relation, default=0) >= 2
        require_setting(has_valid_widths, "webly.relation", "a list of widths, each 2 or more", list(self.relation))


@dataclass(frozen=True)
class MachineSettings:
    """The `[machine]` table: hardware use and logging. Only these settings may change when a run resumes."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    compile: bool | None = None
    """None enables `torch.compile` for a long phase on CUDA, if its requirements are installed."""
    cuda_graphs: bool = added_setting(True)
    threads: int | None = None
    workers: int | None = None
    cache_mb: int = 2048
    log_steps: int = 20
    checkpoint_seconds: float = 60

    def __post_init__(self) -> None:
        _require_range(self, "machine.", "threads log_steps", 1)
        _require_range(self, "machine.", "workers cache_mb checkpoint_seconds", 0)


@dataclass(frozen=True)
class TrainingSettings:
    """All settings of a run. `epochs`, `lr` and `milestones` apply to its first phase."""

    backbone: BackboneName = "resnet50"
    init: str | None = None
    """The initial network: a run, its safetensors file, a registry name, or an ONNX or arcface_torch file."""
    mirror: bool = False
    """Whether the exported model adds the embedding of the mirrored face."""
    seed: int = 0
    steps: int | None = None
    """The total step count. Phases are scaled in proportion."""
    most_steps: int | None = None
    """The maximum number of steps that load images, if `steps` is None."""
    epochs: float = 20
    batch: int = 144
    """The batch size per process."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: float = 0.1
    weight_decay: float = 0.001
    schedule: Literal["step", "linear", "cosine"] = "step"
    milestones: tuple[float, ...] = (8, 12, 15, 18)
    warmup: float = 0
    clip: float = 5
    anchor: float = 0
    """The weight of the cosine distance between a face's embedding and the initial network's, without a mask."""
    anchor_bare: float = 1
    """A further factor on `anchor` for faces without a synthetic mask."""
    blend: float = 1
    """Interpolates the exported weights: 0 is the initial ones and 1 the trained ones (Wortsman et al., WiSE-FT)."""
    frozen: float | None = added_setting(None)
    """If set, the fraction of the network that is not trained, and `lr` is relative: see `backbones.fine_tuning`."""
    whiten: bool = added_setting(False)
    """Whether layers are updated as if their inputs were whitened: see `backbones.whitening`."""
    anchor_contrast: float = added_setting(0)
    """The weight, relative to `anchor`, of a loss that tells a face's anchor from those of other people."""
    margin: MarginSettings = field(default_factory=MarginSettings)
    data: DataSettings = field(default_factory=DataSettings)
    virface: VirFaceSettings = field(default_factory=VirFaceSettings)
    webly: WeblySettings = field(default_factory=WeblySettings)
    machine: MachineSettings = field(default_factory=MachineSettings)

    def __post_init__(self) -> None:
        _require_range(self, "", "seed lr weight_decay clip anchor anchor_bare anchor_contrast", 0)
        _require_range(self, "", "steps most_steps", 1)
        _require_range(self, "", "epochs", 0.001)
        _require_range(self, "", "batch", 4)
        _require_range(self, "", "warmup blend frozen", 0, 1)
        if not self.pretrained:
            require_setting(self.anchor == 0, "anchor", "0 for a network that starts from random weights", self.anchor)
            require_setting(self.blend == 1, "blend", "1 for a network that starts from random weights", self.blend)
            require_setting(self.frozen is None, "frozen", "unset for a network that starts from random weights")
            require_setting(not self.whiten, "whiten", "false for a network that starts from random weights")
        if self.init is not None and get_init_kind(self.init) == InitKind.ONNX:
            require_setting(
                self.backbone == GRAPH_BACKBONE, "backbone", "unset if init is an ONNX model", self.backbone
            )

    @property
    def pretrained(self) -> bool:
        """Whether the network starts from trained weights."""
        return BACKBONES[self.backbone].is_pretrained or self.init is not None
