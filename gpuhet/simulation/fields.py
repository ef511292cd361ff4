"""One field as a fluorescence microscope would record it, with its true labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.backend.device import get_backend
from gpuhet.simulation import painting
from gpuhet.simulation.truth import draw_levels

NUCLEAR_STAIN = "DNA"
TRAITS = ("size", "elongation", "graininess")  # what populations differ in; SD 1 between cells

# Levels are in photoelectrons, which are grey levels too.
DNA_LEVEL, DNA_STEP, DNA_SCATTER = 700.0, 1.7, 0.1  # dimmest state; fold change; SD of the log
MARKER_LEVEL = 250.0  # the cytoplasm of the dimmest subpopulation
NUCLEAR_SHARES = (0.7, 1.4)  # nuclear over cytoplasmic level; a marker's name picks one
BACKGROUND, OFFSET, READ_NOISE = 40.0, 100.0, 3.0
FOCUS = 0.8  # pixels: the sigma of the point spread in a sharp field
GRAIN = 0.09  # nuclear diameters: the sigma of the chromatin's texture
NOISE_BANK = 1 << 21  # normal deviates, beyond one image's worth, that images take a window of


@dataclass(frozen=True)
class SimulatedField:
    """A field's images and the truth about its cells."""

    images: dict[str, NDArray[np.uint16]]  # by marker
    nuclei: NDArray[np.int32]  # labels 1..n; nuclei that the edge cuts are included
    bodies: NDArray[np.int32]  # each cell has its nucleus's label
    cells: pd.DataFrame  # label, y, x, diameter, aspect_ratio, <marker>_state, <marker>_level


@cache
def _noise_bank(pixels: int) -> NDArray[np.float32]:
    bank = np.random.default_rng(0).standard_normal(pixels + NOISE_BANK, np.float32)
    bank.flags.writeable = False
    return bank


def _white_noise(shape: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float32]:
    """A random window on fixed deviates: drawing new ones would double the cost of an image."""
    pixels, start = shape[0] * shape[1], rng.integers(NOISE_BANK)
    return _noise_bank(pixels)[start : start + pixels].reshape(shape)


def lighting(shape: tuple[int, int], vignetting: float) -> NDArray[np.float32]:
    """The relative light: 1 at the centre, and `1 - vignetting` in the corners."""
    y, x = (vignetting / 2 * np.linspace(-1, 1, n, dtype=np.float32) ** 2 for n in shape)
    return np.asarray((1 - y)[:, None] - x, np.float32)


def record(
    light: NDArray[np.float32], rng: np.random.Generator, *, blur: float, vignetting: float
) -> NDArray[np.uint16]:
    """What a camera makes of the emitted `light`: defocus, uneven light, shot noise, offset."""
    shape = light.shape[0], light.shape[1]
    image = np.asarray(cv2.GaussianBlur(light, (0, 0), float(np.hypot(FOCUS, blur))))
    image += BACKGROUND
    if vignetting:
        image *= lighting(shape, vignetting)
    noise = np.sqrt(image + READ_NOISE**2)  # counts are large enough for Poisson to be normal
    noise *= _white_noise(shape, rng)
    image += noise
    image += OFFSET + 0.5
    return np.asarray(np.clip(image, 0, 65535, out=image), np.uint16)


def render_field(
    traits: NDArray[np.float64],
    states: Mapping[str, NDArray[np.int8]],
    rng: np.random.Generator,
    *,
    gains: Mapping[str, float],
    shape: tuple[int, int],
    diameter: float,
    touching: float,
    blur: float,
    vignetting: float,
) -> SimulatedField:
    """Draw cells of the given (cells, TRAITS) traits and of the given state for each marker."""
    n_cells, launch = len(traits), get_backend("cpu").launch
    diameters = diameter * np.exp(0.09 * traits[:, 0])
    aspect = 1 + 0.35 * np.exp(0.3 * traits[:, 1])
    contrast = 0.1 * np.exp(0.2 * traits[:, 2])

    outlines = np.zeros((n_cells, 7))
    outlines[:, painting.MAJOR] = diameters / 2 * np.sqrt(aspect)
    outlines[:, painting.MINOR] = diameters / 2 / np.sqrt(aspect)
    outlines[:, painting.ANGLE] = rng.uniform(0, 2 * np.pi, n_cells)
    outlines[:, painting.SKEW] = rng.uniform(0, 0.15, n_cells)
    outlines[:, painting.REACH] = diameters * rng.uniform(0.4, 0.7, n_cells)
    touches = rng.random(n_cells) < touching / 2  # each one that is placed so makes a pair
    spots = rng.random((n_cells, painting.PLACING_TRIES, 2))
    launch(painting.place_nuclei, 1, outlines, touches, spots, *shape)
    bodies, depth = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    launch(painting.paint_cells, 1, outlines, bodies, depth)

    sigma = max(GRAIN * diameter, 0.7)
    grain = np.asarray(cv2.GaussianBlur(_white_noise(shape, rng), (0, 0), sigma))
    grain *= 2 * np.pi**0.5 * sigma  # back to unit variance
    cells = {
        "label": np.arange(1, n_cells + 1),
        "y": outlines[:, painting.Y],
        "x": outlines[:, painting.X],
        "diameter": diameters,
        "aspect_ratio": aspect,
    }
    images, light = {}, np.empty(shape, np.float32)
    for index, (marker, state) in enumerate(states.items()):
        if marker == NUCLEAR_STAIN:
            level = DNA_LEVEL * draw_levels(state, rng, DNA_STEP, DNA_SCATTER)
            stain, texture = np.c_[level, np.zeros(n_cells), contrast], grain
        else:
            level = MARKER_LEVEL * draw_levels(state, rng)
            share = NUCLEAR_SHARES[len(marker) % 2]
            stain = np.c_[share * level, level, np.full(n_cells, 0.08)]
            texture = np.roll(grain, index * shape[0] // 7 + 1, axis=0)
        stain[:, :2] *= gains[marker]
        launch(painting.shade_cells, 1, bodies, depth, texture, stain, light)
        images[marker] = record(light, rng, blur=blur, vignetting=vignetting)
        cells |= {f"{marker}_state": state, f"{marker}_level": level}
    return SimulatedField(images, bodies * (depth < 0), bodies, pd.DataFrame(cells))


def simulate_field(
    n_cells: int = 150,
    *,
    shape: tuple[int, int] = (512, 512),
    diameter: float = 16.0,
    markers: Sequence[str] = ("marker",),
    touching: float = 0.15,
    blur: float = 0.0,
    vignetting: float = 0.0,
    seed: int = 0,
) -> SimulatedField:
    """Simulate one field, stained for DNA and for `markers`, each with three equal states.

    `diameter` is the nuclei's median and `blur` the sigma of the defocus, both in pixels.
    `touching` is about the share of nuclei that touch another, and `vignetting` the share of the
    light that is lost in the corners.
    """
    rng = np.random.default_rng(seed)
    states = {m: rng.integers(3, size=n_cells, dtype=np.int8) for m in (NUCLEAR_STAIN, *markers)}
    return render_field(
        rng.standard_normal((n_cells, len(TRAITS))),
        states,
        rng,
        gains=dict.fromkeys(states, 1.0),
        shape=shape,
        diameter=diameter,
        touching=touching,
        blur=blur,
        vignetting=vignetting,
    )
