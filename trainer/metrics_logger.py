"""Accumulates training metrics, and writes them as JSON Lines and TensorBoard events."""

import json
import time
from collections import defaultdict
from typing import Any

import torch
from tensorboard.summary import Writer
from torch import Tensor

from curation.files import atomic
from trainer import runs
from trainer.devices import DeviceTimer
from trainer.distributed import DistributedContext


class MetricsAccumulator:
    """The metrics of the steps since the last logged record. They stay on the device until `compute_means`."""

    def __init__(self, context: DistributedContext) -> None:
        self._context = context
        self._metrics: dict[str, list[Tensor]] = defaultdict(list)
        self._batch_stats: dict[str, int] = {}
        self._sample_count = 0
        self.data_timer = DeviceTimer(context.device)
        """Measures the fetching of batches."""
        self._start_time = time.perf_counter()

    def add(self, metrics: dict[str, Tensor], batch_stats: dict[str, int], sample_count: int) -> None:
        """Add one step. `metrics` are averaged, and for `batch_stats` the maximum is retained."""
        for name, value in metrics.items():
            self._metrics[name].append(value.detach())
        for name, statistic in batch_stats.items():
            self._batch_stats[name] = max(statistic, self._batch_stats.get(name, statistic))
        self._sample_count += sample_count

    def compute_means(self) -> dict[str, float]:
        """Return the means over steps and ranks, the batch statistics and the throughput. Every rank must call it."""
        context = self._context
        means = context.all_reduce(torch.stack([torch.stack(values).mean() for values in self._metrics.values()]))
        metrics = dict(zip(self._metrics, (means / context.world_size).tolist(), strict=True))
        elapsed_seconds = time.perf_counter() - self._start_time
        throughput = {
            "samples_per_second": self._sample_count * context.world_size / elapsed_seconds,
            "data_wait": self.data_timer.read_seconds() / elapsed_seconds,
        }
        return metrics | self._batch_stats | throughput


class MetricsLogger:
    """Writes a run's `metrics.jsonl` and `tensorboard/`."""

    def __init__(self, run: runs.Run, step: int) -> None:
        """Rewrite both logs without the records after `step`, whose steps a resumed run repeats."""
        retained_records = [record for record in run.metrics() if record["step"] <= step]
        self._path = run.folder / runs.METRICS_FILE
        retained_text = "".join(json.dumps(record) + "\n" for record in retained_records)
        atomic.write_bytes_atomically(self._path, retained_text.encode())
        for events_path in run.folder.glob("tensorboard/events.*"):
            events_path.unlink()
        self._tensorboard_writer = Writer(str(run.folder / "tensorboard"))
        for record in retained_records:
            self._write_scalars(record)

    def write_record(self, record: dict[str, Any]) -> None:
        """Append `record`, which has `step`, `phase` and any numeric metrics, to both logs."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        self._write_scalars(record)
        self._tensorboard_writer.flush()

    def close(self) -> None:
        self._tensorboard_writer.close()

    def _write_scalars(self, record: dict[str, Any]) -> None:
        for name, value in record.items():
            if name not in ("step", "phase"):
                self._tensorboard_writer.add_scalar(f"{record['phase']}/{name}", value, record["step"])
