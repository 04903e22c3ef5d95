"""VirFace (Li et al., CVPR 2021): Algorithm 1, and the baselines of its Tables 2 and 8."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from curation.datasets.format import UNLABELED_LABEL, Subset
from curation.errors import FacemillError
from curation.runtime.progress import print_notice
from trainer import schedule
from trainer.data.augment import augment_batch, to_network_input
from trainer.data.loader import BatchLoader
from trainer.data.sampling import BatchIndices, WeightedEpochSampler, create_rng
from trainer.data.training_set import TrainingSet
from trainer.distributed import DistributedContext
from trainer.losses import baselines, virface
from trainer.losses.margin import compute_margin_loss
from trainer.methods.arcface import SUPERVISED_PHASE, ArcFace
from trainer.methods.base import LossTerm, LossTerms, TrainingBatch
from trainer.methods.pseudo_labels import MAX_SIMILARITY_ELEMENTS, compute_pseudo_labels
from trainer.methods.vae import InstanceGenerator
from trainer.schedule import Phase
from trainer.settings import DataSettings, TrainingSettings

GENERATOR_PHASE = "generator"
REFINE_PHASE = "refine"

_EXTRA_VIEW_AUGMENTATION = DataSettings(blur=0.5, colour=0.5)


class VirFace(ArcFace):
    """Supervised pre-training, then rounds of a generator phase and a refining phase that adds unlabeled faces.

    `settings.virface.use` selects VirFace itself or a baseline. Baselines have no generator phase.
    """

    usable: Tensor
    """For each unlabeled face, false if it overlaps with a labeled person."""
    pseudo: Tensor
    """For each unlabeled face, its class in the `cluster` baseline, or UNLABELED_LABEL."""
    sifted: Tensor
    """Whether `usable` and `pseudo` have been computed."""

    @classmethod
    def get_subsets(cls, settings: TrainingSettings) -> tuple[Subset, ...]:
        labeled_subsets = super().get_subsets(settings)
        return labeled_subsets if settings.virface.use == "supervised" else (*labeled_subsets, Subset.UNLABELED)

    def __init__(self, settings: TrainingSettings, training_set: TrainingSet, context: DistributedContext) -> None:
        shuffled_indices = create_rng(settings.seed, "pool").permutation(training_set.select_subsets(Subset.UNLABELED))
        unlabeled_indices = np.sort(shuffled_indices[: settings.virface.most_unlabeled])
        unlabeled_count = len(unlabeled_indices)
        extra_class_count = unlabeled_count if settings.virface.use == "cluster" else 0
        super().__init__(settings, training_set, context, extra_class_count)
        if settings.virface.use != "supervised" and unlabeled_count < 2:
            raise FacemillError(
                f"VirFace needs at least 2 unlabelled faces, and the dataset has {unlabeled_count}. Add some with "
                "`facemill add DIRECTORY --role unlabeled`, then collect, curate and freeze; or train arcface."
            )
        self._labeled_indices = training_set.select_subsets(Subset.CLEAN, Subset.WEB)
        self._unlabeled_indices = unlabeled_indices
        self._cached_embeddings = torch.empty(0)
        self._cached_face_indices = torch.empty(0)
        self._samplers: list[WeightedEpochSampler] = []
        self.generator = InstanceGenerator(self.network.embedding_dim)
        self.register_buffer("usable", torch.ones(unlabeled_count, dtype=torch.bool))
        self.register_buffer("pseudo", torch.full((unlabeled_count,), UNLABELED_LABEL))
        self.register_buffer("sifted", torch.tensor(False))

    def build_phases(self) -> list[Phase]:
        method_settings = self.settings.virface
        phases = super().build_phases()
        if method_settings.use == "supervised":
            return phases
        uses_generator = method_settings.use == "virface"
        round_count = method_settings.rounds if uses_generator and not method_settings.joint else 1
        for round_index in range(round_count):
            if uses_generator:
                phases.append(self._build_generator_phase(round_index))
            phases.append(self._build_refine_phase(round_index, round_count))
        return phases

    def prepare_phase(self, phase: Phase, loader: BatchLoader) -> None:
        if phase.name == SUPERVISED_PHASE:
            return
        if not self.sifted:
            self._filter_unlabeled(loader)
        self._cached_embeddings = torch.empty(0)
        if phase.name.startswith(GENERATOR_PHASE):
            # The backbone is frozen, so one pass over the images serves all of the generator's epochs.
            self._cached_embeddings = self.embed_faces(loader, self._labeled_indices, "Reading labelled faces")
            self._cached_face_indices = self.to_device_tensor(self._labeled_indices)
            return
        if self.settings.virface.use == "cluster":
            self._apply_pseudo_labels()
            clustered_indices = self._unlabeled_indices[self.pseudo.cpu().numpy() != UNLABELED_LABEL]
            index_groups = [np.concatenate([self._labeled_indices, clustered_indices])]
        else:
            index_groups = [self._labeled_indices, self._unlabeled_indices[self.usable.cpu().numpy()]]
        self._samplers = [
            WeightedEpochSampler(self.training_set, face_indices, self.settings.seed, f"{phase.name}, {group_index}")
            for group_index, face_indices in enumerate(index_groups)
        ]

    def forward(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if batch.phase.startswith(GENERATOR_PHASE):
            embeddings = self._cached_embeddings[torch.searchsorted(self._cached_face_indices, batch.face_indices)]
            return self.combine_losses(self._compute_generator_losses(embeddings, batch.targets))
        if batch.phase == SUPERVISED_PHASE or self.settings.virface.use == "cluster":
            return super().forward(batch)
        return self.combine_losses(self._compute_refine_losses(batch))

    def _compute_refine_losses(self, batch: TrainingBatch) -> LossTerms:
        """Return the terms that `virface.use` selects, for a batch of labeled faces followed by unlabeled ones."""
        method_settings = self.settings.virface
        margin = self.settings.margin
        view_count = {"npair": 1, "augment": method_settings.instances}.get(method_settings.use, 0)
        embeddings, _ = self.run_network(self._append_views(batch, view_count))
        centers = self.centres()
        labeled = embeddings[: len(batch.targets)]
        unlabeled = embeddings[len(batch.targets) : len(batch.face_indices)]
        extra_views = embeddings[len(batch.face_indices) :]

        terms = self.compute_anchor_loss(batch, embeddings)
        if method_settings.use == "virface" and method_settings.joint:
            terms |= self._compute_generator_losses(labeled.detach(), batch.targets)
        if method_settings.dropout:
            labeled = functional.normalize(functional.dropout(labeled, method_settings.dropout))

        if method_settings.use in ("uir", "npair"):
            terms["margin"] = LossTerm(margin.weight, compute_margin_loss(labeled, centers, batch.targets, margin))
            if method_settings.use == "uir":
                baseline_loss = baselines.compute_rejection_loss(unlabeled, centers, margin.scale)
            else:
                baseline_loss = baselines.compute_npair_loss(unlabeled, extra_views, margin.scale)
            terms[method_settings.use] = LossTerm(method_settings.weight, baseline_loss)
            return terms

        usable_mask = None
        if method_settings.dedup == "batch":
            usable_mask = ~virface.detect_overlaps(unlabeled, centers, margin.scale, method_settings.overlap)
        virclass_loss = virface.compute_virclass_loss(labeled, batch.targets, centers, unlabeled, margin, usable_mask)
        terms["virclass"] = LossTerm(margin.weight, virclass_loss)
        if method_settings.use != "virclass":
            terms["virinstance"] = self._compute_instance_loss(unlabeled, extra_views, centers, usable_mask)
        return terms

    def _append_views(self, batch: TrainingBatch, view_count: int) -> Tensor:
        """Return the batch's images, followed by `view_count` further augmentations of each unlabeled face."""
        images = self.get_images(batch)
        if not view_count:
            return images
        assert batch.crops is not None
        repeated_crops = batch.crops[len(batch.targets) :].repeat_interleave(view_count, 0)
        return torch.cat([images, to_network_input(augment_batch(repeated_crops, _EXTRA_VIEW_AUGMENTATION))])

    def _compute_instance_loss(
        self, unlabeled: Tensor, extra_views: Tensor, centers: Tensor, usable_mask: Tensor | None
    ) -> LossTerm:
        """Return the VirInstance term. The instances are `extra_views`, or generated if that is empty."""
        method_settings = self.settings.virface
        virtual_centers = unlabeled.detach() if method_settings.detach else unlabeled
        if len(extra_views):
            instances = extra_views.view(len(virtual_centers), method_settings.instances, -1)
        else:
            instances, _, _ = self.generator(virtual_centers, method_settings.instances)
        loss = virface.compute_virinstance_loss(instances, centers, virtual_centers, self.settings.margin, usable_mask)
        if method_settings.over_instances == "mean":
            loss = loss / method_settings.instances
        return LossTerm(method_settings.weight, loss)

    def _compute_generator_losses(self, embeddings: Tensor, targets: Tensor) -> LossTerms:
        """Return the reconstruction and KL terms of Eq. 6 for the `embeddings` of labeled faces."""
        method_settings = self.settings.virface
        instances, mean, log_variance = self.generator(embeddings, 1)
        distance, divergence = virface.compute_generator_losses(
            instances[:, 0], self.centres()[targets], mean, log_variance
        )
        kl_weight = 1 / self.network.embedding_dim if method_settings.kl is None else method_settings.kl
        return {
            "reconstruction": LossTerm(method_settings.reconstruction, distance),
            "kl": LossTerm(kl_weight, divergence),
        }

    def _build_generator_phase(self, round_index: int) -> Phase:
        settings = self.settings
        epochs = settings.virface.generator_epochs
        name = f"{GENERATOR_PHASE} {round_index + 1}"
        sampler = WeightedEpochSampler(self.training_set, self._labeled_indices, settings.seed, name)
        return Phase(
            name=name,
            steps=self.count_steps(epochs, len(self._labeled_indices), settings.batch),
            trained_modules=(self.generator,),
            lr_schedule=schedule.create_lr_schedule(settings, settings.virface.generator_lr, epochs, milestones=()),
            sample_batch=lambda batch_index, _: sampler.sample_batch(batch_index, settings.batch),
            needs_images=False,
        )

    def _build_refine_phase(self, round_index: int, round_count: int) -> Phase:
        """Return one of `round_count` equal phases, which share `virface.epochs` and one learning-rate schedule."""
        method_settings = self.settings.virface
        trained_modules: tuple[nn.Module, ...] = (self.network, self.centres)
        if method_settings.use == "virface" and method_settings.joint:
            trained_modules += (self.generator,)
        lr_schedule = schedule.create_lr_schedule(
            self.settings, method_settings.lr, method_settings.epochs, method_settings.milestones
        )
        epoch_size = max(len(self._labeled_indices), len(self._unlabeled_indices))
        return Phase(
            name=f"{REFINE_PHASE} {round_index + 1}",
            steps=self.count_steps(method_settings.epochs / round_count, epoch_size, self.settings.batch // 2),
            trained_modules=trained_modules,
            lr_schedule=partial(schedule.compute_segment_lr, lr_schedule, round_index, round_count),
            sample_batch=self._sample_refine_batch,
        )

    def _sample_refine_batch(self, batch_index: int, _progress: float) -> BatchIndices:
        """Concatenate an equal number of faces from each sampler: the labeled ones, then any unlabeled ones."""
        faces_per_sampler = self.settings.batch // len(self._samplers)
        batches = [sampler.sample_batch(batch_index, faces_per_sampler) for sampler in self._samplers]
        return BatchIndices(
            faces=np.concatenate([batch.faces for batch in batches]),
            epochs=np.concatenate([batch.epochs for batch in batches]),
            stats={"unlabeled_pool": len(self._samplers[-1])} if len(batches) > 1 else {},
        )

    @torch.no_grad()
    def _filter_unlabeled(self, loader: BatchLoader) -> None:
        """Compute `usable` and `pseudo` with the pre-trained network, if the settings need them."""
        removes_overlaps = self.settings.virface.dedup == "once"
        uses_clusters = self.settings.virface.use == "cluster"
        if removes_overlaps or uses_clusters:
            embeddings = self.embed_faces(loader, self._unlabeled_indices, "Reading unlabelled faces")
            if removes_overlaps:
                self._remove_overlaps(embeddings)
            if uses_clusters:
                self._cluster_unlabeled(embeddings)
        self.sifted.fill_(True)

    def _remove_overlaps(self, embeddings: Tensor) -> None:
        """Clear `usable` for the unlabeled faces whose `embeddings` are classified as a labeled person."""
        person_count = len(self.training_set.person_labels)
        centers = functional.normalize(self.centres.all_centers[:person_count])
        overlaps = [
            virface.detect_overlaps(chunk, centers, self.settings.margin.scale, self.settings.virface.overlap)
            for chunk in torch.split(embeddings, max(1, MAX_SIMILARITY_ELEMENTS // person_count))
        ]
        self.usable.copy_(~torch.cat(overlaps))
        usable_count = int(self.usable.sum())
        if usable_count < 2:
            raise FacemillError(
                f"All but {usable_count} of the {len(embeddings):,} unlabelled faces look like labelled people. Add "
                "faces of other people, or start a new run with --set virface.dedup=off."
            )
        if self.context.is_main_process:
            removed_count = len(embeddings) - usable_count
            print_notice(f"Left out {removed_count:,} unlabelled faces that look like labelled people.")

    def _cluster_unlabeled(self, embeddings: Tensor) -> None:
        """Assign new classes to the usable faces in `pseudo`, and initialize the centers of those classes."""
        method_settings = self.settings.virface
        clusters = compute_pseudo_labels(
            embeddings[self.usable], method_settings.cluster_cosine, method_settings.cluster_size
        )
        person_count = len(self.training_set.person_labels)
        labels = np.where(clusters == UNLABELED_LABEL, UNLABELED_LABEL, clusters + person_count)
        self.pseudo[self.usable] = self.to_device_tensor(labels)
        self.init_centers(embeddings, self.pseudo.cpu().numpy())

    def _apply_pseudo_labels(self) -> None:
        """Derive `labels` and the class count from `pseudo`, as the checkpoint stores neither."""
        self.labels = self.training_set.labels.copy()
        self.labels[self._unlabeled_indices] = self.pseudo.cpu().numpy()
        self.centres.class_count = int(self.labels.max()) + 1
