"""The text that commands print about a finished run."""

from trainer.evaluation.holdout import HoldoutResult
from trainer.runs import Run, format_caveats


def format_summary(run: Run) -> str:
    """Return the step count and model path of a finished `run`, then its held-out accuracy and caveats."""
    lines = [f"Trained {run.name} for {run.total:,} steps: {run.model}"]
    if run.result:
        if run.result["holdout"]:
            lines.append(str(HoldoutResult.from_dict(run.result["holdout"])))
        lines += format_caveats(run, run.result)
    return "\n".join(lines)
