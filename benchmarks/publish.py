"""Turn saved benchmark rows into the table and plot of the docs."""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs" / "benchmarks"


def hardware(device: str) -> str:
    """Name the processor, and the GPU if it is used."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((x.split(":")[1].strip() for x in lines if x.startswith("model name")), "a CPU")
    if device == "cpu":
        return cpu
    import cupy

    return f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, beside {cpu}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 1000 else f"{seconds:,.0f} s"


def _ratio(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 100 else f"{ratio:,.0f}x"


def _lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    """A line for each stage and reference, over all its inputs."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["stage"], row["peer"]].append(row)
    for (stage, peer), group in groups.items():
        ratios = [row["ratio"] for row in group]
        span = " to ".join(dict.fromkeys(map(_ratio, (min(ratios), max(ratios)))))
        scaled = "*" * any(row["reference_share"] < 1 for row in group)
        yield f"| {stage} | {peer}{scaled} | {len(group)} | **{span}** |"


def _plot(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    stages = list(dict.fromkeys(row["stage"] for row in rows))
    figure = Figure(figsize=(8, 1.2 + 0.28 * len(stages)), layout="constrained")
    axes = figure.subplots()
    places = [stages.index(row["stage"]) for row in rows]
    axes.scatter([row["ratio"] for row in rows], places, color="#0072B2", alpha=0.7)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.set_yticks(range(len(stages)), stages)
    axes.set(xscale="log", xlabel="Times as fast as the reference (a dot per input and peer)")
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.set_title(title, fontsize=10)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def publish(results: Path, device: str) -> None:
    """Write docs/benchmarks/DEVICE.md, its plot and its CSV file from the rows in `results`."""
    records = [json.loads(path.read_text()) for path in sorted(results.glob(f"{device}-*.json"))]
    rows = [row for record in records for row in record["rows"]]
    machine = "; ".join(sorted({record["hardware"] for record in records}))
    DOCS.mkdir(parents=True, exist_ok=True)
    _plot(rows, machine, DOCS / f"{device}.png")
    with (DOCS / f"{device}.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0], lineterminator="\n")
        table.writeheader()
        for row in rows:
            table.writerow({k: f"{v:.4g}" if isinstance(v, float) else v for k, v in row.items()})
    page = [
        f"# Timings with `device={device}`",
        "",
        f"Written by `python -m benchmarks` on {machine}.",
        f"[{device}.csv]({device}.csv) has each input's times, memory and agreement, and",
        "[Benchmarks](../benchmarks.md) gives the method. A star marks a time that was scaled up.",
        "",
        f"![Speed ratios by stage]({device}.png)",
        "",
        "| Stage | Reference | Inputs | Times as fast |",
        "|" + " --- |" * 4,
        *_lines(rows),
    ]
    (DOCS / f"{device}.md").write_text("\n".join(page) + "\n")


if __name__ == "__main__":
    publish(Path(sys.argv[1]), sys.argv[2])
