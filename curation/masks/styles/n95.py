"""A molded cup with a metal nose clip and two bands around the head."""

import numpy as np

from curation.masks.styles.base import (
    FabricCanvas,
    MaskGeometry,
    MaskStyle,
    compute_gaussian,
    compute_soft_step,
    draw_dashes,
)


def _draw_fabric(canvas: FabricCanvas) -> None:
    x, y = canvas.x, canvas.y
    rim = 7 * (1 - compute_gaussian(np.maximum(canvas.edge_distance - 4, 0), 16))
    dome = 8 * compute_gaussian(x, 45) * compute_gaussian(y - 52, 36)
    canvas.height_map += rim + dome
    canvas.height_map += 0.05 * canvas.generate_noise(2.5, 2.5) + 0.25 * canvas.generate_noise(18, 18)
    canvas.albedo *= 1 - 0.1 * compute_gaussian(canvas.edge_distance - 5, 1.2)
    for rib_y in (64, 75, 86):
        rib = 0.55 * compute_gaussian(y - rib_y + (x / 26) ** 2, 2.6)
        canvas.height_map += rib * compute_soft_step(48 - abs(x), 24)
    clip = compute_soft_step(2.7 - abs(y - 11)) * compute_soft_step(33 - abs(x))
    canvas.trim_alpha += clip
    canvas.height_map += 0.5 * clip
    canvas.albedo *= 1 + 0.16 * clip * np.cos(x / 5)
    if canvas.rng.random() < 0.4:
        valve = np.hypot(x / 1.1, y - 54)
        canvas.height_map += 3.5 * compute_soft_step(13 - valve, 3)
        canvas.albedo *= 1 - 0.2 * compute_gaussian(np.hypot(x / 1.1, y - 55.5) - 13.5, 1.6)
        canvas.albedo *= 1 - 0.35 * compute_soft_step(9 - valve) * compute_soft_step(y - 53) * draw_dashes(y, 3.4)
    else:
        canvas.draw_text("N95", 0, 43, 8)
        canvas.draw_text("PARTICULATE RESPIRATOR", 0, 51, 3.2)


STYLE = MaskStyle(
    MaskGeometry(
        top_offset=52,
        inset=12,
        jaw_position=4.9,
        slope=lambda t: 0.55 * t * t / (t * t + 0.25) * 1.25 + 0.45 * t**4,
        side_curvature=2.5,
        nose_clearance=7,
        lip_clearance=6,
        strap_positions=(0.1, 3.6),
        strap_width=4,
    ),
    _draw_fabric,
    colors=("#f2f1ec", "#f2f1ec", "#eceef0", "#eceef0", "#5fb5ad", "#d9dbdc"),
    trim_color="#a9adb2",
    strap_colors=("#efd98a", "#ecebe6", "#ecebe6", "#93b6d9"),
)
