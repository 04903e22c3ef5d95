"""Batched compositing, resampling and random augmentation, on the batch's device and without host synchronization.

Images are (n, 3, size, size) floats in [0, 255], and crops are (n, size, size, 3) uint8. A matrix is (3, 2), and maps
an output pixel's (x, y, 1) to its source, in coordinates from -1 to 1.
"""

import torch
from torch import Tensor
from torch.nn import functional

from trainer.settings import DataSettings

_BLUR_FACTORS = (3, 2.3, 3.7)
_MIN_BLURRED_SIZE = 24
_PRINT_GRID_SIZE = 48
_PRINT_SHARPNESS = 8
_OPAQUE_COLOR_RESPONSE = 100
"""Half of the response of evenly lit fabric. A print covers anything brighter completely."""


def to_network_input(crops: Tensor) -> Tensor:
    """Convert (n, size, size, 3) uint8 `crops` to (n, 3, size, size) floats in [-1, 1], in channels-last format."""
    return crops.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)


def to_crops(images: Tensor) -> Tensor:
    """Round `images` in place, and return them as crops."""
    return torch.stack(images.round_().short().byte().unbind(1), 3)  # a CPU vectorizes the casts through int16


def composite_tiles(tiles: Tensor, color_offsets: Tensor) -> Tensor:
    """Return the images of (n, 4, size, size) uint8 `tiles`, with their masks recolored by (n, 3) `color_offsets`."""
    return tiles[:, :3].float().addcmul_(tiles[:, 3:].float(), color_offsets[:, :, None, None]).clamp_(0, 255)


def resample_images(images: Tensor, matrices: Tensor, size: int) -> Tensor:
    """Return `images` transformed by (n, 3, 2) `matrices`, at `size` pixels."""
    coordinates = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    # Equivalent to `affine_grid`, whose matrix product with three columns is several times slower on a CPU.
    x_slopes, y_slopes, origins = matrices.repeat(1, 1, size)[:, :, None].unbind(1)
    first_rows = torch.addcmul(origins, x_slopes, coordinates[:, None].expand(size, 2).flatten())
    grid = torch.addcmul(first_rows, y_slopes, coordinates[:, None]).view(-1, size, size, 2)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def augment_batch(crops: Tensor, settings: DataSettings) -> Tensor:
    """Return `crops` augmented by a `BatchAugmenter` with the device's default generator."""
    images = crops.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    identity_matrices = torch.eye(3, 2, device=crops.device).expand(len(crops), 3, 2)
    return BatchAugmenter(settings, None).augment(images, identity_matrices, crops.shape[1])


class BatchAugmenter:
    """Flips each image with probability 0.5, and augments it as `settings` say. Tensor shapes are not random."""

    def __init__(self, settings: DataSettings, generator: torch.Generator | None) -> None:
        self._settings = settings
        self._generator = generator

    def augment(self, images: Tensor, matrices: Tensor, size: int) -> Tensor:
        """Return augmented crops of `size` pixels. `matrices` map the unaugmented crops to `images`."""
        settings = self._settings
        images = resample_images(images, self._apply_random_affine(matrices), size)
        if blur_count := round(settings.blur * len(images)):
            self._apply_random_blur(images, blur_count)
        if settings.erase:
            self._apply_random_erasing(images)
        if settings.colour:
            images = self._apply_color_jitter(images)
        if settings.borders:
            self._apply_random_borders(images)
        return to_crops(images)

    def print_masks(self, images: Tensor, color_responses: Tensor) -> None:
        """With probability `settings.prints`, paint blotches of random size and color on each mask, in place.

        `color_responses` is the (n, 1, size, size) last channel of the tiles, which is 0 outside a synthetic mask.
        """
        if not self._settings.prints:
            return
        size = images.shape[-1]
        zooms = (1.3 * (self._sample_uniform(images, 1, 1) - 1)).exp()
        noise = self._sample_uniform(images, 2, _PRINT_GRID_SIZE, _PRINT_GRID_SIZE)
        fields = resample_images(noise, zooms * torch.eye(3, 2, device=images.device), size)
        coverage_field, color_field = fields.chunk(2, 1)
        coverages = (_PRINT_SHARPNESS * (coverage_field + 0.6 * self._sample_uniform(images, 1, 1, 1))).clamp_(0, 1)
        is_printed = self._sample_uniform(images, 1, 1, 1) < 2 * self._settings.prints - 1
        coverages *= (color_responses / _OPAQUE_COLOR_RESPONSE).clamp_(max=1) * is_printed
        grays = self._sample_uniform(images, 2, 1, 1, 1)
        saturations = self._sample_uniform(images, 2, 1, 1, 1).add_(0.5).clamp_(0, 1)
        colors = 255 * (grays.lerp(self._sample_uniform(images, 2, 3, 1, 1), saturations) / 2 + 0.5) ** 1.5
        images.lerp_(colors[:, 0].lerp(colors[:, 1], (_PRINT_SHARPNESS * color_field).clamp_(0, 1)), coverages)

    def _sample_uniform(self, batch: Tensor, *shape: int) -> Tensor:
        """Return (n, *shape) uniform samples in [-1, 1), on the device of `batch`."""
        return torch.empty(len(batch), *shape, device=batch.device).uniform_(-1, 1, generator=self._generator)

    def _apply_random_affine(self, matrices: Tensor) -> Tensor:
        """Return `matrices` preceded by a random flip, and a rotation, scale and translation of `settings.jitter`."""
        jitter = self._settings.jitter
        rotation, zoom, stretch, flip, shift_x, shift_y = self._sample_uniform(matrices, 6, 1).unbind(1)
        rotation = rotation * (2 * jitter)
        zoom = (zoom * (1.5 * jitter)).exp()
        scale_x = zoom.copysign(flip) * (stretch * jitter).exp()
        cosine, sine = rotation.cos(), rotation.sin()
        x_axis, y_axis, origin = matrices.unbind(1)
        rows = [
            scale_x * (cosine * x_axis + sine * y_axis),
            zoom * (cosine * y_axis - sine * x_axis),
            origin + 2 * jitter * (shift_x * x_axis + shift_y * y_axis),
        ]
        return torch.stack(rows, 1)

    def _apply_random_blur(self, images: Tensor, blur_count: int) -> None:
        """Blur `blur_count` random images in place, by downsampling them by one of _BLUR_FACTORS and upsampling."""
        size = images.shape[-1]
        index_groups = self._sample_uniform(images).argsort()[:blur_count].chunk(len(_BLUR_FACTORS))
        for indices, factor in zip(index_groups, _BLUR_FACTORS, strict=False):
            reduced_size = max(_MIN_BLURRED_SIZE, int(size / factor))
            selected_images = images.index_select(0, indices)
            downsampled = functional.interpolate(selected_images, reduced_size, mode="bilinear", antialias=True)
            images.index_copy_(0, indices, functional.interpolate(downsampled, size, mode="bilinear"))

    def _apply_random_erasing(self, images: Tensor) -> None:
        """With probability `settings.erase`, fill a rectangle of 0.1 to 0.5 of each side with gray, in place."""
        coordinates = torch.linspace(-1, 1, images.shape[-1], device=images.device)
        centers = 0.8 * self._sample_uniform(images, 2, 1)
        half_sides = 0.3 + 0.2 * self._sample_uniform(images, 2, 1)
        in_rectangle = (coordinates - centers).abs() < half_sides  # (n, 2, size): by row, then by column
        in_rectangle &= self._sample_uniform(images, 1, 1) < 2 * self._settings.erase - 1
        images.masked_fill_((in_rectangle[:, 0, :, None] & in_rectangle[:, 1, None, :])[:, None], 127.5)

    def _apply_random_borders(self, images: Tensor) -> None:
        """With probability `settings.borders`, blacken each image outside a tilted box around the face, in place."""
        coordinates = torch.linspace(-1, 1, images.shape[-1], device=images.device)
        tilts = 0.25 * self._sample_uniform(images, 1, 1)
        x = coordinates + tilts * coordinates[:, None]
        y = coordinates[:, None] - tilts * coordinates
        left, right, top, bottom = self._sample_uniform(images, 4, 1, 1).unbind(1)
        is_outside = (
            (x < 0.2 * left - 0.7) | (x > 0.2 * right + 0.7) | (y < 0.25 * top - 0.77) | (y > 0.18 * bottom + 1)
        )
        is_outside &= self._sample_uniform(images, 1, 1) < 2 * self._settings.borders - 1
        images.masked_fill_(is_outside[:, None], 0)

    def _apply_color_jitter(self, images: Tensor) -> Tensor:
        """Return `images` with random saturation, color balance, contrast and brightness, as one affine map each."""
        strength = self._settings.colour
        saturation = (1 + 1.5 * strength * self._sample_uniform(images, 1, 1)).clamp_(min=0)
        color_matrix = saturation * torch.eye(3, device=images.device) + (1 - saturation) / 3
        log_channel_gains = 0.2 * strength * self._sample_uniform(images, 3, 1)
        log_contrast = 0.7 * strength * self._sample_uniform(images, 1, 1)
        color_matrix = color_matrix * (log_channel_gains + log_contrast).exp()
        brightness = 1 + 0.5 * strength * self._sample_uniform(images, 1, 1)
        shift = 127.5 * (brightness - color_matrix.sum(2, keepdim=True))
        return torch.baddbmm(shift, color_matrix, images.flatten(2)).clamp_(0, 255).view(images.shape)
