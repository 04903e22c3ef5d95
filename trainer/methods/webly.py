"""Webly supervised meta-learning (Zheng et al., 2021): episodes of clean faces, then of web faces from easy to hard."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from curation.arrays import Ints
from curation.datasets.format import Subset
from curation.errors import FacemillError
from trainer import schedule
from trainer.backbones.base import Backbone
from trainer.backbones.fused import FusedNetwork
from trainer.backbones.gated_fusion import GatedFusionNetwork
from trainer.backbones.resnet import RESNET_CONFIGS
from trainer.data import episodes
from trainer.data.loader import BatchLoader
from trainer.data.sampling import BatchIndices
from trainer.data.training_set import TrainingSet
from trainer.distributed import DistributedContext
from trainer.losses import symmetric
from trainer.losses.margin import compute_margin_logits
from trainer.methods.base import LossTerm, TrainingBatch, TrainingMethod
from trainer.methods.relation import RelationNetwork
from trainer.schedule import Phase
from trainer.settings import TrainingSettings

CLEAN_PHASE = "stage I"
WEB_PHASE = "stage II"


class Webly(TrainingMethod):
    """Trains a backbone and a relation network on episodes: of clean faces, then of web faces in curriculum order."""

    introduced: Tensor
    """Whether the centers of the people who appear only in stage II have been initialized."""

    @classmethod
    def get_subsets(cls, settings: TrainingSettings) -> tuple[Subset, ...]:
        return (Subset.CLEAN, Subset.WEB, Subset.DOUBTFUL) if settings.webly.web else (Subset.CLEAN,)

    def __init__(self, settings: TrainingSettings, training_set: TrainingSet, context: DistributedContext) -> None:
        super().__init__(settings, training_set, context)
        self.relation = RelationNetwork(self.network.feature_dim, settings.webly.relation)
        self.register_buffer("introduced", torch.tensor(False))
        self._clean_indices = training_set.select_subsets(Subset.CLEAN)
        web_indices = training_set.select_subsets(Subset.WEB, Subset.DOUBTFUL)
        curriculum_order = np.lexsort((training_set.ranks[web_indices], training_set.stages[web_indices]))
        self._web_indices = web_indices[curriculum_order]

    def build_backbone(self) -> Backbone:
        """Construct the two-stream form of a ResNet, or add a DCT stream to a network that starts pre-trained."""
        streams = self.settings.webly.streams
        fusion = self.settings.webly.fusion
        name = self.settings.backbone
        if name in RESNET_CONFIGS and fusion != "gated":
            return FusedNetwork(name, streams or "both", fusion)
        if streams == "spatial" or (streams is None and fusion != "gated"):
            return super().build_backbone()
        if streams == "dct" or fusion != "gated":
            raise FacemillError(
                f"The backbone {name} has no DCT stream for webly.streams={streams} with webly.fusion={fusion}. Set "
                "webly.streams=both and webly.fusion=gated, or choose backbone small or resnet50 and another fusion."
            )
        return GatedFusionNetwork(super().build_backbone())

    def get_max_batch_classes(self) -> int:
        return self.settings.webly.ways

    def get_batch_group_size(self) -> int:
        return self.settings.webly.shots + self.settings.webly.queries

    def format_batch_setting(self, face_count: int) -> str:
        return f"webly.ways={face_count // self.get_batch_group_size()}"

    def build_phases(self) -> list[Phase]:
        phases = [self._build_clean_phase()]
        if self.settings.webly.web:
            phases.append(self._build_web_phase())
        return phases

    def prepare_phase(self, phase: Phase, loader: BatchLoader) -> None:
        """Before stage II, initialize the centers that stage I did not train, unless `init_from_pretrained` did."""
        if phase.name != WEB_PHASE or self.introduced:
            return
        has_clean_faces = np.isin(self.labels[self._web_indices], self.labels[self._clean_indices])
        web_only_indices = self._web_indices[~has_clean_faces]
        if len(web_only_indices) and not self.settings.pretrained:
            embeddings = self.embed_faces(loader, web_only_indices, "Reading web faces")
            self.init_centers(embeddings, self.labels[web_only_indices])
        self.introduced.fill_(True)

    def forward(self, batch: TrainingBatch) -> dict[str, Tensor]:
        method_settings = self.settings.webly
        reverse_weight = method_settings.reverse_clean if batch.phase == CLEAN_PHASE else method_settings.reverse_web
        embeddings, features = self.run_network(self.get_images(batch))
        episode_features = features.view(-1, method_settings.shots + method_settings.queries, features.shape[1])
        with self.context.autocast():
            logits = self.relation(episode_features, method_settings.shots).float()
        query_targets = torch.arange(len(logits), device=logits.device) // method_settings.queries
        relation_loss = self._compute_relation_loss(logits, query_targets, reverse_weight, batch.progress)
        # The exported embeddings are compared by cosine similarity, which the relation loss does not train.
        class_logits = compute_margin_logits(embeddings @ self.centres().T, batch.targets, self.settings.margin)
        terms = self.compute_anchor_loss(batch, embeddings)
        if method_settings.loss == "sce":
            margin_loss = symmetric.compute_symmetric_cross_entropy(
                class_logits, batch.targets, reverse_weight, method_settings.log_zero
            )
        else:
            margin_loss = symmetric.compute_score_loss(class_logits.softmax(1), batch.targets, method_settings.loss)
        terms["relation"] = LossTerm(method_settings.relation_weight, relation_loss)
        terms["margin"] = LossTerm(self.settings.margin.weight, margin_loss)
        return self.combine_losses(terms) | {"episode_accuracy": (logits.argmax(1) == query_targets).float().mean()}

    def _compute_relation_loss(
        self, logits: Tensor, targets: Tensor, reverse_weight: float, progress: Tensor
    ) -> Tensor:
        """Return `webly.loss` of (queries, ways) `logits`, with semi-hard mining from `webly.mining_after` on."""
        method_settings = self.settings.webly
        semi_hard_mask = symmetric.compute_semi_hard_mask(logits, targets, method_settings.mining_margin)
        loss_mask = semi_hard_mask | (progress < method_settings.mining_after)
        if method_settings.loss != "sce":
            return symmetric.compute_score_loss(logits.sigmoid(), targets, method_settings.loss, loss_mask)
        mined_logits = logits.where(loss_mask, -torch.inf)
        return symmetric.compute_symmetric_cross_entropy(
            mined_logits, targets, reverse_weight, method_settings.log_zero
        )

    def _build_clean_phase(self) -> Phase:
        settings = self.settings
        error_hint = "Add photos, or a source with --role clean"
        sampler = self._create_episode_sampler(self._clean_indices, CLEAN_PHASE, "clean", error_hint)
        return Phase(
            name=CLEAN_PHASE,
            steps=self.count_steps(settings.epochs, len(self._clean_indices), sampler.batch_size),
            trained_modules=(self.network, self.centres, self.relation),
            lr_schedule=schedule.create_lr_schedule(settings, settings.lr, settings.epochs, settings.milestones),
            sample_batch=lambda batch_index, _: sampler.sample_episode(batch_index, len(self._clean_indices)),
        )

    def _build_web_phase(self) -> Phase:
        """Return stage II. With `webly.replay`, the clean faces precede the curriculum and are always admitted."""
        settings = self.settings
        face_indices = self._web_indices
        if settings.webly.replay and len(self._web_indices):
            face_indices = np.concatenate([self._clean_indices, self._web_indices])
        replay_count = len(face_indices) - len(self._web_indices)
        error_hint = "Add a source with --role web, or use --set webly.web=false"
        sampler = self._create_episode_sampler(face_indices, WEB_PHASE, "web", error_hint)
        _, stage_sizes = np.unique(self.training_set.stages[self._web_indices], return_counts=True)

        def sample_batch(batch_index: int, progress: float) -> BatchIndices:
            admitted_count = len(self._web_indices)
            if settings.webly.curriculum:
                admitted_count = episodes.count_admitted_faces(stage_sizes, progress, settings.webly.pace)
            episode = sampler.sample_episode(batch_index, replay_count + admitted_count)
            stats = {"web_faces": admitted_count}
            web_faces = episode.faces[self.training_set.subsets[episode.faces] != Subset.CLEAN]
            if len(web_faces):
                stats["curriculum_stage"] = int(self.training_set.stages[web_faces].max())
            return replace(episode, stats=stats)

        epochs = settings.webly.epochs
        return Phase(
            name=WEB_PHASE,
            steps=self.count_steps(epochs, len(face_indices), sampler.batch_size),
            trained_modules=(self.network, self.centres, self.relation),
            lr_schedule=schedule.create_lr_schedule(settings, settings.webly.lr, epochs, settings.milestones),
            sample_batch=sample_batch,
        )

    def _create_episode_sampler(
        self, face_indices: Ints, phase_name: str, subset_name: str, error_hint: str
    ) -> episodes.EpisodeSampler:
        """Raises FacemillError, ending in `error_hint`, if `face_indices` has fewer than 2 eligible people."""
        method_settings = self.settings.webly
        sampler = episodes.EpisodeSampler(
            self.training_set,
            face_indices,
            method_settings.ways,
            method_settings.shots,
            method_settings.queries,
            self.settings.seed,
            phase_name,
        )
        if sampler.ways < 2:
            raise FacemillError(
                f"The webly method's {phase_name} needs 2 people with 2 {subset_name} photos each, and the dataset has "
                f"{sampler.ways}. {error_hint}."
            )
        return sampler
