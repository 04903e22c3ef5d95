"""The internal names that tests/compatibility needs. Update this module, not those tests, when code moves."""

import signal
from types import SimpleNamespace

import torch
import typer
from typer.testing import CliRunner

from app.cli.application import cli
from app.jobs.cluster.download import DownloadOperation
from curation.catalog.groups import GroupBasis
from curation.catalog.tables.collection import FetchStatus
from curation.catalog.tables.jobs import TaskState
from curation.catalog.tables.people import LookalikeKind, PersonAction
from curation.catalog.tables.provenance import SubjectKind
from curation.catalog.tables.verdicts import QuestionKind
from curation.cluster import _compute_catalog_id
from curation.datasets.format import FrozenDataset, MaskKind, Split, Subset
from curation.datasets.seeds import derive_seed
from curation.enums import PhotoState, Reason, ReviewAction, SourceRole
from curation.review.queues import ReviewQueue
from curation.steps.analyze import AnalyzeStep
from curation.steps.duplicates import CompareDuplicatesStep
from curation.steps.embedding import EmbedStep, EmbedUpperStep
from curation.steps.groups import EstimateGroupsStep
from trainer import presets, runs
from trainer.backbones.dlib import DlibBackbone
from trainer.backbones.fused import FusedNetwork
from trainer.backbones.resnet import ResNet
from trainer.evaluation.protocols import PROTOCOLS
from trainer.evaluation.suite import read_tests_file

STORED_ENUMS = {
    "decision.action": ReviewAction,
    "source.role": SourceRole,
    "sighting.status": FetchStatus,
    "verdict.state": PhotoState,
    "verdict.reason": Reason,
    "task.state": TaskState,
    "answer.question": QuestionKind,
    "lookalike.kind": LookalikeKind,
    "person_decision.ruling": PersonAction,
    "erasure.kind": SubjectKind,
    "manifest.subset": Subset,
    "manifest.split": Split,
    "manifest.mask": MaskKind,
    "groups.basis": GroupBasis,
    "run.state": runs.RunState,
    "review.queue": ReviewQueue,
}
PROTOCOL_NAMES = list(PROTOCOLS)
STEP_NAMES = [
    step.name
    for step in (AnalyzeStep, CompareDuplicatesStep, DownloadOperation, EmbedStep, EmbedUpperStep, EstimateGroupsStep)
]


def invoke_cli(*arguments):
    """Run `facemill ARGUMENTS` in this process, and return Typer's result."""
    signal_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return CliRunner().invoke(cli, list(map(str, arguments)))
    finally:
        for number, handler in signal_handlers.items():  # `facemill task` leaves both signals ignored
            signal.signal(number, handler)


def get_root_command():
    return typer.main.get_command(cli)


def validate_training_settings(method, preset, overrides):
    presets.resolve_preset(method, preset, overrides)


def load_test_settings(path):
    return read_tests_file(path)


def get_backbone_shapes(backbone, streams=None):
    """Return the tensor shapes by checkpoint key. `streams` selects the webly method's network."""
    if backbone == "dlib":
        network = DlibBackbone()
    else:
        with torch.device("meta"):
            network = FusedNetwork(backbone, streams, "stable") if streams else ResNet(backbone)
    return {key: list(tensor.shape) for key, tensor in network.state_dict().items()}


def load_sample(dataset_directory, index):
    dataset = FrozenDataset(dataset_directory)
    return SimpleNamespace(
        pixels=dataset.read_pixels(index), face=dataset.read_face(index), landmarks=dataset.read_landmarks(index)
    )


def derive_freeze_seed(seed, key):
    return derive_seed(seed, key)


def compute_store_marker(secret_key):
    return _compute_catalog_id(secret_key)
