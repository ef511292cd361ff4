"""Background subtraction as users have it: ImageJ itself, or its steps in OpenCV and SciPy."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

IMAGEJ = Path("/usr/share/java/ij.jar")  # from Debian's libij-java


def have_imagej():
    return IMAGEJ.exists() and shutil.which("javac") is not None


def imagej_subtract(image, radii):
    """Run ImageJ on a 16-bit image. Returns {radius: (result, warm CPU seconds)}."""
    source = Path(__file__).with_name("RollingBall.java")
    command = ["java", "-Djava.awt.headless=true", "-cp", IMAGEJ, source, *image.shape[::-1]]
    output = subprocess.run(
        [str(part) for part in (*command, *radii)],
        input=image.astype(">u2").tobytes(),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    answers = np.frombuffer(output, [("nanoseconds", ">i8"), ("image", ">u2", image.shape)])
    return {
        radius: (answer["image"].astype(np.uint16), answer["nanoseconds"] / 1e9)
        for radius, answer in zip(radii, answers, strict=True)
    }


def subtract_background(image, radius):
    """ImageJ's method from library calls, which is many times faster than scikit-image's ball."""
    import cv2
    from scipy import ndimage

    block, trim = next(
        (block, trim)
        for most, block, trim in ((10, 1, 24), (30, 2, 24), (100, 4, 32), (np.inf, 8, 40))
        if radius <= most
    )
    pixels = image.astype(np.float32)
    smooth = cv2.blur(pixels, (3, 3), borderType=cv2.BORDER_REPLICATE)
    square = np.ones((block, block), np.uint8)
    small = cv2.erode(smooth, square, anchor=(0, 0))[::block, ::block]

    shrunk = max(radius / block, 1)
    reach = int(shrunk - trim * shrunk // 100 + 0.5)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    ball = np.sqrt(np.maximum(shrunk**2 - x**2 - y**2, 0))
    padded = np.pad(small, reach, constant_values=np.inf)
    eroded = ndimage.grey_erosion(padded, structure=ball, mode="constant", cval=np.inf)
    opened = ndimage.grey_dilation(eroded, structure=ball)[reach:-reach, reach:-reach]

    # Continue the slope past the outermost block centres, where a resize would level off.
    extended = np.pad(opened, 1, "reflect", reflect_type="odd")
    large = cv2.resize(extended, None, fx=block, fy=block, interpolation=cv2.INTER_LINEAR)
    flat = pixels - large[block : block + image.shape[0], block : block + image.shape[1]]
    if image.dtype.kind == "f":
        return flat
    return np.clip(flat + 0.5, 0, np.iinfo(image.dtype).max).astype(image.dtype)
