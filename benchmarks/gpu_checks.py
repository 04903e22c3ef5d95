"""The checks of `benchmarks.gpu`. Each takes a `CheckSetup`, and returns its measurement, or None if it does not apply.

Checks change process-wide state, so each runs in its own process.
"""

import gc
import os
import re
import signal
import time
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from safetensors.torch import load_file

from benchmarks import throughput
from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.faces.embedding.torch_runner import TorchCropRunner, create_verified_runner
from trainer import checkpoints, distributed, export, presets, runs, step_graph
from trainer.data.augment import BatchAugmenter, to_network_input
from trainer.train import build_method_and_loader, train_model
from trainer.train_step import StepRunner
from trainer.weight_update import WeightUpdater

INTERRUPT_STEP = 3
MAX_PIXEL_ERROR = 1
MAX_GRADIENT_ERROR = 0.01
"""Relative to the gradient's norm."""
MAX_WEIGHT_ERROR = 1e-5
MAX_FP16_LOSS_ERROR = 0.25
MAX_EXPORT_ERROR = 1e-4
EMBEDDED_FACE_COUNT = 128
LIMITED_MEMORY_BYTES = 1 << 30


@dataclass(frozen=True)
class CheckSetup:
    method: str
    dataset: Path
    device: str
    overrides: dict
    """Those of a small run of the `quick` preset."""
    speed_assignments: list[str]
    output_directory: Path

    def train_run(self, name, extra_overrides=None):
        overrides = presets.merge_overrides(self.overrides, extra_overrides or {})
        return train_model(self.method, self.dataset, self.output_directory / name, "quick", overrides)

    def train_without_export(self, name, extra_overrides=None):
        with mock.patch.object(export, "export_run"):
            return self.train_run(name, extra_overrides)

    @contextmanager
    def open_method(self, extra_overrides):
        settings = presets.resolve_preset(
            self.method, "quick", presets.merge_overrides(self.overrides, extra_overrides)
        )
        with distributed.init_distributed(settings.machine) as context:
            method, loader = build_method_and_loader(self.method, settings, FrozenDataset(self.dataset), context)
            with closing(loader):
                yield method, loader


@contextmanager
def use_host_random_numbers():
    """Draw the augmentations and the generator's noise on the host, so that they are the same for every device."""
    randn = torch.randn
    noise_generator = torch.Generator().manual_seed(0)
    augmentation_generator = torch.Generator().manual_seed(0)

    def sample_uniform(_, batch, *shape):
        return (torch.rand(len(batch), *shape, generator=augmentation_generator) * 2 - 1).to(batch.device)

    def sample_normal(*shape, device):
        return randn(*shape, generator=noise_generator).to(device)

    with (
        mock.patch.object(BatchAugmenter, "_sample_uniform", sample_uniform),
        mock.patch.object(torch, "randn", sample_normal),
    ):
        yield


def compute_phase_gradients(setup, device, crop_batches=None):
    """Return the flat fp32 gradient and the loaded crops of each phase's first batch, all at the initial weights.

    If `crop_batches` is given, the steps use those instead of the loaded crops.
    """
    gradients, loaded_batches = [], []

    def record_gradients(updater):
        parameters = [parameter for parameter in method.parameters() if parameter.grad is not None]
        gradients.append(torch.cat([parameter.grad.flatten().cpu() for parameter in parameters]))
        updater.clear_gradients()

    machine = {"device": device, "precision": "fp32", "cuda_graphs": False, "compile": False, "workers": 0}
    with (
        setup.open_method({"machine": machine}) as (method, loader),
        use_host_random_numbers(),
        mock.patch.object(WeightUpdater, "apply_gradients", record_gradients),
    ):
        step_runner = StepRunner(method, loader)
        for phase_index, phase in enumerate(method.build_phases()):
            batch_indices, crops = next(step_runner.start_phase(phase, 0, 0))
            loaded_batches.append(crops)
            if crop_batches and crops is not None:
                crops = crop_batches[phase_index].to(device)
            step_runner.run_step(phase, 0, 0, batch_indices, crops)
    return gradients, loaded_batches


def check_gradients(setup):
    """In each phase, the device loads the CPU's crops, and computes the CPU's fp32 gradient."""
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    expected_gradients, expected_crops = compute_phase_gradients(setup, "cpu")
    actual_gradients, actual_crops = compute_phase_gradients(setup, setup.device, expected_crops)
    crop_pairs = [pair for pair in zip(actual_crops, expected_crops, strict=True) if pair[0] is not None]
    pixel_error = max(int((actual.cpu().int() - expected).abs().max()) for actual, expected in crop_pairs)
    gradient_pairs = zip(actual_gradients, expected_gradients, strict=True)
    error = float(np.max([(actual - expected).norm() / expected.norm() for actual, expected in gradient_pairs]))
    detail = f"relative error {error:.1e}, pixel error {pixel_error}"
    assert error < MAX_GRADIENT_ERROR, detail
    assert pixel_error <= MAX_PIXEL_ERROR, detail
    return detail


def use_deterministic_kernels():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True, warn_only=True)


def compare_checkpoints(actual_run, expected_run):
    actual, expected = (load_file(run.folder / runs.CHECKPOINT_FILE) for run in (actual_run, expected_run))
    error = float(np.max([(actual[key].double() - expected[key].double()).abs().sum() for key in expected]))
    assert error < MAX_WEIGHT_ERROR, f"difference {error:.1e}"
    return f"difference {error:.1e}"


@contextmanager
def require_captured_steps():
    """Fail if a step is not a CUDA graph, or if one after its phase's first makes the host wait for the device."""
    run_step = StepRunner.run_step

    def run_checked_step(step_runner, phase, first_step, step_index, *arguments):
        with step_graph.forbid_synchronization() if step_index else nullcontext():
            metrics = run_step(step_runner, phase, first_step, step_index, *arguments)
        assert "CUDA graph" in step_runner.list_optimizations(), f"{phase.name} was not captured"
        return metrics

    with mock.patch.object(StepRunner, "run_step", run_checked_step):
        yield


def check_cuda_graph(setup):
    """Every phase is captured and never waits for the device, and the run ends with the weights of an eager one."""
    if setup.device != "cuda":
        return None
    use_deterministic_kernels()
    with require_captured_steps():
        captured_run = setup.train_without_export("captured")
    return compare_checkpoints(captured_run, setup.train_without_export("eager", {"machine.cuda_graphs": False}))


def check_fp16(setup):
    """A captured run in fp16 with loss scaling has about the mean loss of a run in fp32."""
    if setup.device != "cuda":
        return None
    with require_captured_steps():
        precision_runs = [setup.train_without_export(name, {"machine.precision": name}) for name in ("fp16", "fp32")]
    actual, expected = (np.mean([record["loss"] for record in run.metrics()]) for run in precision_runs)
    detail = f"mean loss {actual:.2f}, and {expected:.2f} in fp32"
    assert abs(actual - expected) < MAX_FP16_LOSS_ERROR * expected, detail
    return detail


def check_resume(setup):
    """With deterministic kernels, an interrupted and resumed run ends with the weights of an uninterrupted one."""
    use_deterministic_kernels()
    run_step = StepRunner.run_step

    def run_interrupted_step(step_runner, phase, first_step, step_index, *arguments):
        if first_step + step_index == INTERRUPT_STEP:
            signal.raise_signal(signal.SIGINT)
        return run_step(step_runner, phase, first_step, step_index, *arguments)

    with mock.patch.object(StepRunner, "run_step", run_interrupted_step), suppress(KeyboardInterrupt):
        setup.train_without_export("resumed")
    assert runs.read(setup.output_directory / "resumed").state == runs.RunState.STOPPED
    return compare_checkpoints(setup.train_without_export("resumed"), setup.train_without_export("uninterrupted"))


def check_export(setup):
    """The ONNX file gives the embeddings of the trained weights, also on the device, as `embed` runs it."""
    run = setup.train_run("exported")
    with setup.open_method({"machine.device": "cpu"}) as (method, loader), torch.no_grad():
        checkpoints.load_network(run.folder, method.network)
        images = to_network_input(next(loader.iter_inference_batches(np.arange(3))))
        expected, _ = method.network.eval().embed_images(images, method.settings.mirror)
    actual = ReferenceEvaluator(str(run.model)).run(["embeddings"], {"images": images.contiguous().numpy()})[0]
    error = float(np.abs(actual - expected.numpy()).max())
    assert error < MAX_EXPORT_ERROR, f"difference {error:.1e}"
    model = onnx.load(run.model)
    alignment = method.network.alignment
    embed_crops = create_verified_runner(model, alignment, setup.device, TorchCropRunner(model, "cpu"))
    crops = np.zeros((EMBEDDED_FACE_COUNT, alignment.size, alignment.size, 3), np.uint8)
    embed_crops(crops)  # selects the kernels for this batch size
    start_time = time.perf_counter()
    embed_crops(crops)
    return f"difference {error:.1e}, {len(crops) / (time.perf_counter() - start_time):,.0f} faces/s"


def check_out_of_memory(setup):
    """With 1 GiB, too large a batch fails with a batch size in its message, and a run with that size finishes."""
    if setup.device != "cuda" or setup.method != "arcface":
        return None
    torch.cuda.set_per_process_memory_fraction(LIMITED_MEMORY_BYTES / torch.cuda.mem_get_info()[1])
    overrides = {"backbone": "iresnet18", "batch": 256, "steps": 2}
    try:
        setup.train_without_export("large", overrides)
    except FacemillError as error:
        message = str(error)
    else:
        raise AssertionError("a batch of 256 fits")
    match = re.search(r"--set batch=(\d+)", message)
    assert match, message
    gc.collect()
    setup.train_without_export("fitting", overrides | {"batch": int(match[1])})
    return f"a batch of {match[1]} fits"


def check_compile(setup):
    """A long run of the `paper` preset is compiled and captured. This also fills the compiler's cache on disk."""
    settings = throughput.resolve_settings(setup.method, "paper", setup.speed_assignments)
    with distributed.init_distributed(settings.machine) as context:
        if context.compile is False:
            return None
    result, run_setup = throughput.measure_facemill(setup.method, settings, setup.dataset, seconds=0)
    expected = ["compiled", "CUDA graph"] if context.capture_graphs else ["compiled"]
    assert run_setup.optimizations == expected, f"the step is only {run_setup.optimizations}"
    return f"the first step took {result.startup_seconds:.0f} s"


CHECKS = {
    "compile": check_compile,
    "gradients": check_gradients,
    "cuda_graph": check_cuda_graph,
    "resume": check_resume,
    "export": check_export,
    "fp16": check_fp16,
    "out_of_memory": check_out_of_memory,
}
"""In the order in which they start. The slowest is first."""
