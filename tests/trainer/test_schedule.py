import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer import presets
from trainer.schedule import Phase, create_lr_schedule, scale_phases
from trainer.settings import TrainingSettings


def test_create_lr_schedule_matches_virface_paper():
    settings = presets.resolve_preset("virface", "paper", {})
    compute_lr = create_lr_schedule(settings, settings.virface.lr, settings.virface.epochs, settings.virface.milestones)
    rates = [compute_lr(epoch / 10) for epoch in (0, 2.9, 3, 5, 7, 9)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 1e-3, 1e-4, 1e-5])


def test_create_lr_schedule_matches_webly_paper():
    settings = presets.resolve_preset("webly", "paper", {})
    compute_lr = create_lr_schedule(settings, settings.lr, settings.epochs, settings.milestones)
    assert [compute_lr(epoch / 120) for epoch in (0, 41, 81)] == pytest.approx([1e-3, 1e-4, 1e-5])
    assert settings.webly.lr < settings.lr


@given(st.lists(st.integers(1, 10_000), min_size=1, max_size=11), st.integers(1, 500))
def test_scale_phases_sums_to_steps_setting(step_counts, total_steps):
    phases = [Phase("", step_count, (), None, None) for step_count in step_counts]
    scaled_phases = scale_phases(phases, TrainingSettings(steps=total_steps))
    assert sum(phase.steps for phase in scaled_phases) == max(total_steps, len(phases))
    assert min(phase.steps for phase in scaled_phases) >= 1
