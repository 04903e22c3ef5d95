"""The tables of training methods and backbones. Classes are imported on first use, so reading them needs no PyTorch.

To add a method, subclass `TrainingMethod` in a new module of `trainer.methods`, and add an entry to `METHODS`.
To add a backbone, subclass `Backbone` in a new module of `trainer.backbones`, and add an entry to `BACKBONES`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

type Overrides = Mapping[str, Any]
"""Values for `TrainingSettings`, as nested tables or dotted keys."""


@dataclass(frozen=True)
class MethodSpec:
    """A training method. Its key in `METHODS` is the name that commands take and `run.json` stores."""

    title: str
    class_path: str
    """`module:class` of the `TrainingMethod`."""
    paper_preset: Overrides = field(default_factory=dict)
    """The published settings, where they differ from the defaults of `TrainingSettings`."""
    released_preset: Overrides | None = None
    """Where the authors' code differs from `paper_preset`. None if the method has no `released` preset."""
    stage_count: int = 1
    """The `quick` preset divides its epochs by this."""
    reads_unlabeled: bool = False
    """Whether the method may train on the unlabeled subset."""


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone. Its key in `BACKBONES` is the value of the `backbone` setting."""

    class_path: str
    """`module:class` of the `Backbone`."""
    arguments: tuple[object, ...] = ()
    """The constructor's arguments."""
    is_pretrained: bool = False
    """Whether the constructor loads trained weights."""


_VIRFACE_RELEASED_PRESET = {
    "batch": 256,
    "virface": {
        "milestones": [8],
        "dedup": "off",
        "over_instances": "mean",
        "detach": True,
        "dropout": 0.5,
        "joint": True,
        "reconstruction": 5000 / 512,
        "kl": 1 / 64,
    },
}

METHODS = {
    "arcface": MethodSpec(
        "ArcFace",
        "trainer.methods.arcface:ArcFace",
        paper_preset={
            "backbone": "iresnet50",
            "batch": 128,
            "weight_decay": 0.0005,
            "schedule": "linear",
            "margin": {"scale": 64},
        },
    ),
    "virface": MethodSpec(
        "VirFace",
        "trainer.methods.virface:VirFace",
        released_preset=_VIRFACE_RELEASED_PRESET,
        stage_count=2,
        reads_unlabeled=True,
    ),
    "webly": MethodSpec(
        "Webly",
        "trainer.methods.webly:Webly",
        paper_preset={
            "optimizer": "adamw",
            "lr": 0.001,
            "weight_decay": 0,
            "epochs": 120,
            "milestones": [40, 80],
            "clip": 0,
            "data": {"jitter": 0},
        },
        stage_count=2,
    ),
}

DLIB_BACKBONE = "dlib"
GRAPH_BACKBONE = "onnx"
"""The network of the ONNX model that `init` names, or else of the dataset's embedder."""

BACKBONES = {
    DLIB_BACKBONE: BackboneSpec("trainer.backbones.dlib:DlibBackbone", is_pretrained=True),
    "small": BackboneSpec("trainer.backbones.resnet:ResNet", ("small",)),
    "resnet50": BackboneSpec("trainer.backbones.resnet:ResNet", ("resnet50",)),
    "resnet101": BackboneSpec("trainer.backbones.resnet:ResNet", ("resnet101",)),
    "iresnet18": BackboneSpec("trainer.backbones.resnet:ResNet", ("iresnet18",)),
    "iresnet34": BackboneSpec("trainer.backbones.resnet:ResNet", ("iresnet34",)),
    "iresnet50": BackboneSpec("trainer.backbones.resnet:ResNet", ("iresnet50",)),
    "iresnet100": BackboneSpec("trainer.backbones.resnet:ResNet", ("iresnet100",)),
    "iresnet200": BackboneSpec("trainer.backbones.resnet:ResNet", ("iresnet200",)),
    GRAPH_BACKBONE: BackboneSpec("trainer.backbones.graph:GraphBackbone", is_pretrained=True),
}
