"""Times a method's last phase beside a plain PyTorch loop. It needs only the trainer's libraries."""

import itertools
import math
import resource
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.subprocesses import run_in_subprocess
from curation.arrays import split_batches
from curation.datasets.format import FrozenDataset
from trainer import distributed, presets
from trainer.data.crops import crop_sample
from trainer.data.sampling import BatchIndices
from trainer.devices import DeviceTimer
from trainer.losses.margin import compute_margin_loss
from trainer.settings import MachineSettings
from trainer.train import build_method_and_loader
from trainer.train_step import StepRunner

TABLE_HEADER = (
    "method    batch  samples/s    plain  ratio  by CPU  waiting   plain  start s  plain  peak MB    plain  step"
)
LONG_PHASE_STEPS = 10**9
MAX_WARMED_FACES = 20_000


class Throughput(NamedTuple):
    samples_per_second: float
    cpu_seconds_per_sample: float
    wait_fraction: float
    """The fraction of the device's time that it spends waiting for batches or augmenting them."""
    startup_seconds: float
    """From building the network to the end of the first step."""
    peak_megabytes: float


class RunSetup(NamedTuple):
    """The values that Facemill chose. The baseline copies all but `optimizations`."""

    batch_size: int
    thread_count: int
    worker_count: int
    device: torch.device
    optimizations: list[str]


class JpegDataset(torch.utils.data.Dataset):
    """The baseline's dataset: (path, label) `files`, scaled to [-1, 1] and randomly mirrored."""

    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path, label = self.files[index]
        image = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1).contiguous().float().div(127.5).sub(1)
        return image.flip(2) if torch.rand(()) < 0.5 else image, label


def measure_throughput(batches, run_step, context, seconds, setup_start_time):
    """Time `run_step(step_index, batch)`, which returns the batch size, for `seconds` after a warm-up."""
    run_step(0, next(batches))
    context.synchronize()
    startup_seconds = time.perf_counter() - setup_start_time
    warmup_end = time.perf_counter() + seconds / 2
    while time.perf_counter() < warmup_end:
        run_step(0, next(batches))
        context.synchronize()
    sample_count = 0
    data_timer = DeviceTimer(context.device)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    for step_index in itertools.count(1):
        with data_timer.measure_block():
            batch = next(batches)
        sample_count += run_step(step_index, batch)
        if step_index % MachineSettings.log_steps == 0:
            context.synchronize()  # as the training loop does to log
        if time.perf_counter() - start_time > seconds:
            break
    context.synchronize()
    elapsed_seconds = time.perf_counter() - start_time
    host_peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    return Throughput(
        samples_per_second=sample_count / elapsed_seconds,
        cpu_seconds_per_sample=(time.process_time() - start_cpu_time) / sample_count,
        wait_fraction=data_timer.read_seconds() / elapsed_seconds,
        startup_seconds=startup_seconds,
        peak_megabytes=(torch.cuda.max_memory_allocated() if context.device.type == "cuda" else host_peak_bytes) / 1e6,
    )


def resolve_settings(name, preset, assignments):
    # Deduplication runs once before the first step, so it does not affect the throughput.
    return presets.resolve_preset(name, preset, presets.parse_overrides(None, ["virface.dedup=off", *assignments]))


def measure_facemill(name, settings, dataset_directory, seconds):
    """Return the `Throughput` of the last phase of the method `name` in a long run, and its `RunSetup`."""
    start_time = time.perf_counter()
    with distributed.init_distributed(settings.machine) as context:
        method, loader = build_method_and_loader(name, settings, FrozenDataset(dataset_directory), context)
        step_runner = StepRunner(method, loader)
        phase = replace(method.build_phases()[-1], steps=LONG_PHASE_STEPS)
        batch_sizes = []

        def run_step(step_index, batch):
            step_runner.run_step(phase, 1, step_index, *batch)
            batch_sizes.append(len(batch[0].faces))
            return batch_sizes[-1]

        with closing(loader):
            fill_start_time = time.perf_counter()
            fill_cache(loader, min(len(method.training_set), MAX_WARMED_FACES))
            start_time += time.perf_counter() - fill_start_time  # a run does that during its first epoch
            batches = step_runner.start_phase(phase, 1, phase.steps * 9 // 10)  # after the last curriculum stage
            throughput = measure_throughput(batches, run_step, context, seconds, start_time)
        optimizations = step_runner.list_optimizations()
        setup = RunSetup(batch_sizes[0], torch.get_num_threads(), context.worker_count, context.device, optimizations)
        return throughput, setup


def fill_cache(loader, face_count):
    """Load the first `face_count` faces once, as a first epoch does."""
    index_batches = (BatchIndices(faces, np.zeros_like(faces)) for faces in split_batches(np.arange(face_count), 32))
    for _ in loader.iter_training_batches(index_batches, 1, 0, 0):
        pass


def measure_baseline(name, settings, dataset_directory, seconds, setup):
    """Return the `Throughput` of a plain PyTorch loop with the same network and `setup`."""
    start_time = time.perf_counter()
    frozen_dataset = FrozenDataset(dataset_directory)
    device = setup.device
    use_cuda = device.type == "cuda"
    torch.set_num_threads(setup.thread_count)
    torch.backends.cudnn.benchmark = True
    context = distributed.DistributedContext(device)
    method, unused_loader = build_method_and_loader(name, settings, frozen_dataset, context)
    unused_loader.close()
    if use_cuda:  # the tile cache is not part of the baseline's memory
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    network = method.network.to(memory_format=torch.contiguous_format).train()
    centers = method.centres.all_centers.clone()
    parameters = [
        centers.requires_grad_(),
        *(parameter for parameter in network.parameters() if parameter.requires_grad),
    ]
    use_sgd = settings.optimizer == "sgd"
    optimizer = torch.optim.SGD(parameters, 1e-5, 0.9) if use_sgd else torch.optim.AdamW(parameters, 1e-5)
    scaler = torch.amp.GradScaler(enabled=use_cuda)

    def run_step(_, batch):
        images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        with torch.autocast(device.type, torch.float16, enabled=use_cuda):
            embeddings = network(images)[0]
        normalize = torch.nn.functional.normalize
        loss = compute_margin_loss(normalize(embeddings.float()), normalize(centers), labels, settings.margin)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, 5)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()
        return len(images)

    with tempfile.TemporaryDirectory() as temporary_directory:
        files = [
            (Path(temporary_directory, f"{face}.jpg"), method.labels[face])
            for face in np.flatnonzero(method.labels >= 0)[:256]
        ]
        for path, _ in files:
            crop = crop_sample(frozen_dataset, method.training_set.rows[int(path.stem)], network.alignment)
            Image.fromarray(crop).save(path, quality=95)
        sampler = RandomSampler(files, replacement=True, num_samples=10**9)
        loader = DataLoader(
            JpegDataset(files),
            setup.batch_size,
            sampler=sampler,
            num_workers=setup.worker_count,
            pin_memory=use_cuda,
            multiprocessing_context="fork" if setup.worker_count else None,
        )
        return measure_throughput(iter(loader), run_step, context, seconds, start_time)


def measure_table_row(name, settings, dataset, seconds, rounds, deadline=math.inf):
    """Return the row of the method `name`, with the medians of `rounds` measurements of `seconds` each."""
    facemill_results, baseline_results = [], []
    for _ in range(rounds):
        throughput, setup = run_in_subprocess(deadline, measure_facemill, name, settings, dataset, seconds)
        facemill_results.append(throughput)
        baseline_results.append(run_in_subprocess(deadline, measure_baseline, name, settings, dataset, seconds, setup))
    facemill = Throughput(*np.median(facemill_results, axis=0))
    baseline = Throughput(*np.median(baseline_results, axis=0))
    return (
        f"{name:8} {setup.batch_size:6} {facemill.samples_per_second:10.1f} {baseline.samples_per_second:8.1f} "
        f"{facemill.samples_per_second / baseline.samples_per_second:6.2f} "
        f"{baseline.cpu_seconds_per_sample / facemill.cpu_seconds_per_sample:7.2f} "
        f"{facemill.wait_fraction:8.1%} {baseline.wait_fraction:7.1%} "
        f"{facemill.startup_seconds:8.1f} {baseline.startup_seconds:6.1f} "
        f"{facemill.peak_megabytes:8.0f} {baseline.peak_megabytes:8.0f}  {', '.join(setup.optimizations) or 'eager'}"
    )


def print_speed_table(dataset, methods, preset, assignments, seconds, rounds):
    print(TABLE_HEADER)
    for name in methods:
        settings = resolve_settings(name, preset, assignments)
        print(measure_table_row(name, settings, dataset, seconds, rounds), flush=True)
