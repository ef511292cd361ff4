"""The picture that `gpuhet preview` writes."""

from collections.abc import Sequence
from pathlib import Path

from gpuhet.core.files import replacing
from gpuhet.report.charts.pictures import outlines
from gpuhet.report.drawing.plotting import draw_gallery
from gpuhet.store.findings import Picture


def write_preview(pictures: Sequence[Picture], heading: str, path: Path) -> None:
    """Save the fields with their outlines as one PNG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draw_gallery(outlines(pictures, heading, 520)).savefig(
            draft, pil_kwargs={"compress_level": 1}
        )
