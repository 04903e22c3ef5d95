"""Supervised training with an angular margin, which is also VirFace's pre-training."""

from torch import Tensor

from curation.datasets.format import Subset
from trainer import schedule
from trainer.data.sampling import WeightedEpochSampler
from trainer.losses.margin import compute_margin_loss
from trainer.methods.base import LossTerm, TrainingBatch, TrainingMethod
from trainer.schedule import Phase

SUPERVISED_PHASE = "supervised"


class ArcFace(TrainingMethod):
    """One phase of margin softmax over the clean and web faces."""

    def build_phases(self) -> list[Phase]:
        settings = self.settings
        labeled_indices = self.training_set.select_subsets(Subset.CLEAN, Subset.WEB)
        sampler = WeightedEpochSampler(self.training_set, labeled_indices, settings.seed, SUPERVISED_PHASE)
        phase = Phase(
            name=SUPERVISED_PHASE,
            steps=self.count_steps(settings.epochs, len(labeled_indices), settings.batch),
            trained_modules=(self.network, self.centres),
            lr_schedule=schedule.create_lr_schedule(settings, settings.lr, settings.epochs, settings.milestones),
            sample_batch=lambda batch_index, _: sampler.sample_batch(batch_index, settings.batch),
        )
        return [phase]

    def forward(self, batch: TrainingBatch) -> dict[str, Tensor]:
        margin = self.settings.margin
        embeddings, _ = self.run_network(self.get_images(batch))
        margin_loss = compute_margin_loss(embeddings, self.centres(), batch.targets, margin)
        terms = self.compute_anchor_loss(batch, embeddings)
        terms["margin"] = LossTerm(margin.weight, margin_loss)
        return self.combine_losses(terms)
