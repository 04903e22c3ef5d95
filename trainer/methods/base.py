"""The base class of training methods: a backbone, class centers, and the anchor loss for fine-tuning."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from curation.arrays import Bools, Ints
from curation.datasets.format import UNLABELED_LABEL, Subset
from curation.errors import FacemillError
from curation.runtime.progress import track_progress
from trainer import initialization
from trainer.backbones.base import Backbone, TorchEmbedder
from trainer.backbones.whitening import InputWhitening
from trainer.data.augment import to_network_input
from trainer.data.loader import BatchLoader
from trainer.data.sampling import create_rng
from trainer.data.training_set import TrainingSet
from trainer.distributed import DistributedContext
from trainer.losses.anchor import compute_contrastive_loss
from trainer.methods.partial_fc import PartialFC
from trainer.schedule import Phase
from trainer.settings import TrainingSettings

_FULL_LR_ANCHOR_COUNT = 2000
_ANCHORED_CENTER_LR_SCALE = 0.02
_WHITENING_FACE_COUNT = 256


class LossTerm(NamedTuple):
    weight: float
    value: Tensor


type LossTerms = dict[str, LossTerm]
"""The terms of a loss, by the name under which they are logged."""


@dataclass(frozen=True)
class TrainingBatch:
    """The input of one step, with its tensors on the device."""

    phase: str
    progress: Tensor
    """The completed fraction of the phase, as a scalar."""
    face_indices: Tensor
    """(n,) indices into the `TrainingSet`, with the labeled faces first."""
    targets: Tensor
    """For each labeled face, the index of its class in this step's centers."""
    crops: Tensor | None
    """(n, size, size, 3) augmented uint8 crops, or None if the phase needs no images."""
    masked: Tensor | None = None
    """(n,) whether each crop has a synthetic mask."""


class TrainingMethod(nn.Module):
    """The trainable state and the loss of a method. A subclass implements `build_phases` and `forward`.

    `forward` takes a `TrainingBatch` and returns named scalar metrics, including `loss`. Any state that a resumed run
    needs must be a parameter or a buffer, and their attribute names are the checkpoint's keys.

    A CUDA graph replays `forward`, so within a phase its Python values must be constant, and it must not read tensors.
    """

    anchors: Tensor
    """(faces, embedding_dim) the initial network's embeddings. It has no rows if `settings.anchor` is 0."""

    @classmethod
    def get_subsets(cls, settings: TrainingSettings) -> tuple[Subset, ...]:
        """Return the dataset subsets that the method trains on."""
        return (Subset.CLEAN, Subset.WEB)

    def __init__(
        self,
        settings: TrainingSettings,
        training_set: TrainingSet,
        context: DistributedContext,
        extra_class_count: int = 0,
    ) -> None:
        """`extra_class_count` reserves class centers beyond those of the labeled people, for pseudo-labels."""
        super().__init__()
        person_count = len(training_set.person_labels)
        if person_count < 2:
            raise FacemillError(
                f"Training needs labelled photos of at least 2 people, and the dataset's training split has "
                f"{person_count}. Add people or lower freeze.holdout, then curate and freeze again."
            )
        self.settings = settings
        self.training_set = training_set
        self.context = context
        self.labels: Ints = training_set.labels
        self.network = self.build_backbone()
        self.compiled_network: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
        """If set, training steps call this in place of `network`."""
        capacity = person_count + extra_class_count
        # A Partial FC sample must have room for every class in the batches of all ranks.
        min_sampled_count = self.get_max_batch_classes() * context.world_size
        sampled_count = min(capacity, max(math.ceil(settings.margin.sample_rate * capacity), min_sampled_count))
        self.centres = PartialFC(capacity, self.network.embedding_dim, sampled_count, settings.optimizer)
        self.centres.class_count = person_count
        anchor_count = len(training_set) if settings.anchor else 0
        self.whitening: InputWhitening | None = None
        self.register_buffer("anchors", torch.zeros(anchor_count, self.network.embedding_dim))

    def build_backbone(self) -> Backbone:
        """Construct the network that `settings.backbone` names."""
        return initialization.build_backbone(self.settings)

    def load_initial_weights(self) -> None:
        """Apply the settings `init`, `frozen` and `whiten`. Call it once, while the method is on the CPU."""
        initialization.load_initial_weights(self.network, self.settings)
        if self.settings.whiten:
            self.whitening = InputWhitening(self.network.get_pretrained_part())

    def get_lr_scale(self, name: str) -> float:
        """Return the learning-rate multiplier of the parameter `name`."""
        module_name, _, parameter_name = name.partition(".")
        if module_name == "network":
            is_whitened = self.whitening is not None and self.get_parameter(name) in self.whitening.targets
            lr_scale = 1 if is_whitened else self.network.get_lr_scale(parameter_name)
            if self.settings.anchor:
                # Anchors constrain the network only near their own faces, so fewer anchors need a lower rate.
                lr_scale *= min(1, len(self.training_set) / _FULL_LR_ANCHOR_COUNT)
            return lr_scale
        if module_name == "centres" and self.settings.anchor:
            return _ANCHORED_CENTER_LR_SCALE  # they start at the mean of their anchors, and need to move little
        return 1

    def get_max_batch_classes(self) -> int:
        """Return the maximum number of distinct classes in one rank's batch."""
        return self.settings.batch

    def get_batch_group_size(self) -> int:
        """Return the number of faces of which a batch's size must be a multiple."""
        return 2

    def format_batch_setting(self, face_count: int) -> str:
        """Return the `KEY=VALUE` that gives batches of `face_count` faces."""
        return f"batch={face_count}"

    def build_phases(self) -> list[Phase]:
        """Return the phases in order, with their step counts before `schedule.scale_phases`."""
        raise NotImplementedError

    def prepare_phase(self, phase: Phase, loader: BatchLoader) -> None:
        """A hook that runs before the first step of `phase`, and again when a run resumes within it."""

    def count_steps(self, epochs: float, face_count: int, batch_size: int) -> int:
        """Return the number of steps for `epochs` passes over `face_count` faces, with `batch_size` per rank."""
        return math.ceil(epochs * face_count / (batch_size * self.context.world_size))

    def init_from_pretrained(self, loader: BatchLoader) -> None:
        """Initialize the class centers and anchors from the pre-trained network's embeddings.

        The gradients from random centers would degrade the network in the first steps.
        """
        embeddings = self.embed_faces(loader, np.arange(len(self.training_set)), "Reading faces", mirror=True)
        self.init_centers(embeddings, self.labels)
        if self.settings.anchor:
            self.anchors.copy_(embeddings)
        if self.whitening is not None:
            rng = create_rng(self.settings.seed, "whitening")
            face_indices = np.sort(rng.permutation(len(self.training_set))[:_WHITENING_FACE_COUNT])
            image_batches = map(to_network_input, loader.iter_inference_batches(face_indices))
            self.whitening.fit_statistics(self.network.get_pretrained_part(), image_batches)
            for buffer in self.whitening.buffers():
                self.context.broadcast(buffer)

    def init_centers(self, embeddings: Tensor, labels: Ints) -> None:
        """Set the center of each class in (n,) `labels` to the normalized mean of its (n, d) `embeddings`."""
        is_labeled = labels != UNLABELED_LABEL
        labeled_embeddings = embeddings[self.to_device_tensor(np.flatnonzero(is_labeled))]
        classes, class_indices = np.unique(labels[is_labeled], return_inverse=True)
        sums = embeddings.new_zeros(len(classes), embeddings.shape[1])
        sums.index_add_(0, self.to_device_tensor(class_indices), labeled_embeddings)
        self.centres.all_centers[self.to_device_tensor(classes)] = self.context.broadcast(functional.normalize(sums))

    def embed_faces(self, loader: BatchLoader, face_indices: Ints, title: str, mirror: bool = False) -> Tensor:
        """Return (n, embedding_dim) unit embeddings of the unaugmented `face_indices`. `title` labels the progress bar.

        Every rank must call this: each embeds a slice, and all receive the full result.
        """
        context = self.context
        embedder = TorchEmbedder(self.network, context, mirror)
        for buffer in self.network.buffers():  # BatchNorm statistics differ between ranks
            context.broadcast(buffer)
        embeddings = torch.zeros(len(face_indices), self.network.embedding_dim, device=context.device)
        offset = len(face_indices) * context.rank // context.world_size
        end = len(face_indices) * (context.rank + 1) // context.world_size
        with track_progress(title, end - offset if context.is_main_process else 0, "faces") as advance:
            for crops in loader.iter_inference_batches(face_indices[offset:end]):
                embeddings[offset : offset + len(crops)] = embedder.embed_batch(crops)
                offset += len(crops)
                advance(len(crops))
        return context.all_reduce(embeddings)

    def run_network(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network on `images` under autocast, and return float32 unit embeddings and the features."""
        with self.context.autocast():
            embeddings, features = (self.compiled_network or self.network)(images)
        return functional.normalize(embeddings.float()), features

    def get_images(self, batch: TrainingBatch) -> Tensor:
        """Return `batch.crops` as network input."""
        assert batch.crops is not None
        return to_network_input(batch.crops)

    def compute_anchor_loss(self, batch: TrainingBatch, embeddings: Tensor) -> LossTerms:
        """Return the terms that pull `embeddings` towards their anchors. There are none if `settings.anchor` is 0."""
        if not self.settings.anchor:
            return {}
        embeddings = embeddings[: len(batch.face_indices)]
        anchors = self.anchors[batch.face_indices]
        cosine_distances = 1 - (embeddings * anchors).sum(1)
        if batch.masked is not None:
            cosine_distances = torch.where(batch.masked, cosine_distances, self.settings.anchor_bare * cosine_distances)
        terms = {"anchor": LossTerm(self.settings.anchor, cosine_distances.mean())}
        if self.settings.anchor_contrast:
            contrastive_loss = compute_contrastive_loss(embeddings, anchors, self.anchors)
            terms["contrast"] = LossTerm(self.settings.anchor * self.settings.anchor_contrast, contrastive_loss)
        return terms

    def combine_losses(self, terms: LossTerms) -> dict[str, Tensor]:
        """Return the weighted sum of `terms` as `loss`, and each unweighted term as `NAME_loss`."""
        loss = torch.stack([term.weight * term.value for term in terms.values()]).sum()
        return {"loss": loss} | {f"{name}_loss": term.value.detach() for name, term in terms.items()}

    def to_device_tensor(self, values: Ints | Bools) -> Tensor:
        """Convert `values` to a tensor on the method's device, without blocking the host."""
        return self.context.upload_array(values)
