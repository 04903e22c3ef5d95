import pytest

from curation.errors import FacemillError
from trainer import presets


def test_resolve_preset_prefers_assignments_to_file_to_preset(tmp_path):
    config_path = tmp_path / "run.toml"
    config_path.write_text("batch = 16\n[margin]\nkind = 'cosface'\nscale = 20\n")
    assignments = ["margin.scale = 30", "backbone=small", "milestones=[1, 2]", "lr=1e-3"]
    settings = presets.resolve_preset("virface", "paper", presets.parse_overrides(config_path, assignments))
    assert (settings.batch, settings.margin.kind, settings.margin.scale) == (16, "cosface", 30)
    assert (settings.backbone, settings.milestones, settings.lr, settings.epochs) == ("small", (1, 2), 0.001, 20)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("stpes=3", "Did you mean steps"),
        ("steps", "KEY=VALUE"),
        ("steps=0", "1 or more"),
        ("lr=nan", "lr must be a number"),
        ("lr=fast", "a number"),
        ("margin=0.5", "table"),
        ("webly.loss=l3", "one of sce, l1"),
        ("backbone=vgg", "one of dlib, small"),
        ("webly.relation=[]", "list of widths"),
        ("anchor=1", "random weights"),
    ],
)
def test_resolve_preset_explains_invalid_setting(assignment, message):
    with pytest.raises(FacemillError, match=message):
        presets.resolve_preset("webly", "paper", presets.parse_overrides(None, [assignment]))


@pytest.mark.parametrize(("method", "preset"), [("facenet", "quick"), ("arcface", "released"), ("webly", "fast")])
def test_resolve_preset_rejects_unknown_method_or_preset(method, preset):
    with pytest.raises(FacemillError, match="Choose"):
        presets.resolve_preset(method, preset, {})


def test_paper_presets_match_their_sources():
    released = presets.resolve_preset("virface", "released", {})
    assert (released.epochs, released.virface.epochs) == (20, 10)
    webly = presets.resolve_preset("webly", "paper", {})
    assert (webly.clip, webly.data.jitter) == (0, 0)
