"""Fields with known answers, of kinds that the annotated sets have too few of."""

import cv2
import numpy as np


def blur(image, sigma):
    return cv2.GaussianBlur(np.asarray(image, np.float32), (0, 0), sigma)


def _texture(rng, shape, sigma):
    grain = blur(rng.normal(size=shape), sigma)
    return grain / grain.std()


def glow(rng, shape):
    """A broad, elliptical patch of light, from 0 to 1, whose centre may lie outside the field."""
    y, x = (
        (np.linspace(0, 1, side) - rng.uniform(-0.1, 1.1)) / rng.uniform(0.08, 0.6)
        for side in shape
    )
    return np.exp(-(y[:, None] ** 2 + x**2) / 2)


def empty_field(seed):
    """A camera's image of no cells: shot and read noise, glow, a gradient and hot pixels."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(200, 700, 2))
    y, x = (np.linspace(0, 1, side)[:: rng.choice([1, -1])] * rng.random() for side in shape)
    light = 10 ** rng.uniform(-2.5, 0) + rng.choice([0, 0, 1]) * (y[:, None] + x)
    light = light + sum(
        rng.uniform(0.2, 4) * glow(rng, shape) for _ in range(rng.choice([0, 1, 1, 2]))
    )
    image = rng.poisson(light * 10 ** rng.uniform(0.5, 3.7)) + rng.normal(100, 2, shape)
    image.flat[rng.integers(image.size, size=rng.choice([0, 5, 60]))] += rng.uniform(200, 20_000)
    return np.clip(image, 0, 65535).astype(np.uint16)


def _lobed_shape(rng, diameter):
    """The mask of one nucleus: oval, kidney-shaped or lobed."""
    radius = diameter / 2 * np.exp(rng.normal(0, 0.25))
    y, x = np.indices((2 * int(1.7 * radius),) * 2) - 1.7 * radius
    turn, stretch = rng.uniform(0, np.pi), rng.uniform(1.03, 1.35)
    turned = (x + 1j * y) * np.exp(1j * turn)
    place = turned.real / stretch + 1j * turned.imag * stretch
    angle = np.angle(place)
    outline = 1 + sum(
        rng.normal(0, 0.16 / k) * np.cos(k * angle + rng.uniform(0, 7)) for k in (3, 4)
    )
    for side in (1, -1)[: rng.choice(3, p=[0.35, 0.45, 0.2])]:
        away = np.angle(np.exp(1j * (angle - side * rng.normal(np.pi / 2, 0.4))))
        depth = rng.uniform(0.15, 0.9 if side == 1 else 0.3)
        outline = outline * (1 - depth * np.exp(-np.abs(away) / rng.uniform(0.15, 0.4)))
    return np.abs(place) < radius * outline


def lobed_field(seed, diameter=32, side=384):
    """Nuclei as cancer lines have them: of many sizes, lobed and mottled, and some in contact."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((side, side), np.int32)
    for _ in range(90):
        mask = _lobed_shape(rng, diameter)
        top, left = rng.integers(side - len(mask), size=2)
        window = labels[top : top + len(mask), left : left + len(mask)]
        if window[mask].astype(bool).mean() < 0.03:
            window[mask & (window == 0)] = labels.max() + 1
    levels = np.r_[0, 600 * np.exp(rng.normal(0, 0.25, labels.max()))]
    square = np.ones((3, 3), np.uint8)
    inside = cv2.erode(labels.astype(np.float32), square) == cv2.dilate(labels.astype("f4"), square)
    thickness = 0.6 + 0.4 * blur(inside & (labels > 0), diameter / 16)
    mottle = sum(_texture(rng, labels.shape, diameter / scale) for scale in (9, 30))
    nucleoli = blur(_texture(rng, labels.shape, diameter / 12) > 1.3, 1)
    chromatin = np.exp(rng.uniform(0.1, 0.26) * mottle) * (1 - rng.uniform(0.3, 0.7) * nucleoli)
    light = levels[labels] * thickness * chromatin
    light = 0.9 * blur(light, rng.uniform(0.7, 1.3)) + 0.1 * blur(light, diameter / 4)
    return rng.poisson(light + 60).astype(np.uint16), labels
