"""Every setting of a run, once: the keywords, the command's options and the TOML keys.

The command line reads this table to build its help, so nothing heavy may be imported here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Kind = Literal["path", "text", "texts", "pairs", "markers", "int", "float", "flag", "function"]
LIST_KINDS = ("texts", "pairs", "markers")
FAMILIES = ("intensity", "shape", "radial", "spots", "cooccurrence", "granularity", "texture")
ANALYSIS_NAMES = ("subpopulations", "s3", "panel", "subtypes", "states", "effects")


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    choices: tuple[str, ...] = ()
    least: float = 0


@dataclass(frozen=True)
class Segmenter:
    """A user's function from images to labels. One that saved settings name cannot be run."""

    name: str  # "module:function"
    key: str = ""  # of its code, once that has been loaded or if it was saved
    function: Callable[..., Any] | None = None  # where the user gave it, and not its name
    folders: tuple[Path, ...] = ()  # where the user's name for it is looked up first

    @property
    def may_run(self) -> bool:
        return self.function is not None or bool(self.folders)


def _option(default: Any, kind: Kind, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(kind, help, **more)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A run's checked settings. None leaves the choice to the run."""

    source: tuple[Path, ...] = ()  # none for a DataFrame
    out: Path | None = _option(None, "path", "the results folder")

    # The experiment
    platemap: Path | None = _option(
        None, "path", "a CSV or Excel file with a row for each well, or for each file"
    )
    population: tuple[str, ...] = _option(
        (), "texts", "a column that names the populations; 'well' makes each well one"
    )
    controls: tuple[str, ...] = _option(
        (), "texts", "a population to normalise to and compare with, or COLUMN=VALUE"
    )
    positives: tuple[str, ...] = _option((), "texts", "a positive control, for the Z' factor")
    classes: str | None = _option(None, "text", "a column of known classes to compare groups with")
    within: tuple[str, ...] = _option(
        (), "texts", "a column whose levels each have their own controls, such as the cell line"
    )
    time: str | None = _option(None, "text", "the column of time points")
    replicate: tuple[str, ...] = _option(
        (), "texts", "a column that names the replicates, such as the animal"
    )
    block: tuple[str, ...] = _option(
        (), "texts", "a column that pairs replicates, such as the donor; or 'none'"
    )
    dose: str | None = _option(None, "text", "the column of doses (default: told from the names)")
    series: str | None = _option(
        None, "text", "the column that names each series of doses (default: told from the names)"
    )
    exclude_populations: tuple[str, ...] = _option((), "texts", "a population to leave out")
    where: tuple[str, ...] = _option(
        (), "texts", "a gate that cells must pass, such as 'GFP_cell_mean > 200'"
    )
    reference: Path | None = _option(
        None, "path", "a results folder whose model, states and control levels are applied"
    )

    # Cell tables
    compensate: bool = _option(True, "flag", "apply the spillover matrix of FCS files")
    layer: str | None = _option(
        None, "text", "the layer of AnnData, or entry of its obsm, that holds the features"
    )

    # Images
    pattern: str | None = _option(
        None,
        "text",
        "image paths, with * and {plate} {well} {row} {column} {site} {channel} {z} {time}; "
        "{well96} for numbered wells; #{z} at the end if a TIFF's pages are z",
    )
    channels: dict[str, str] | None = _option(None, "pairs", "the marker in a channel, as 1=DNA")
    nuclei: str | None = _option(None, "text", "the marker that stains nuclei")
    diameter: float | None = _option(
        None, "float", "the typical nuclear diameter in pixels (default: estimated)", least=3
    )
    background_radius: float | None = _option(
        None, "float", "the rolling ball's radius in pixels (default: five diameters; 0: none)"
    )
    background: str = _option(
        "flat",
        "text",
        "roll a flat element, which no gain affects, or ImageJ's ball",
        choices=("flat", "imagej"),
    )
    illumination: bool = _option(True, "flag", "correct uneven light, given enough fields")
    cytoplasm: tuple[str, ...] | None = _option(
        None, "texts", "a marker that cells grow on (default: all but the nuclear one)"
    )
    membrane: str | None = _option(None, "text", "a marker that stains the borders between cells")
    cell_distance: float | None = _option(
        None, "float", "grow cells by this many pixels, not on a stain", least=1
    )
    labels: Path | None = _option(None, "path", "the folder of your label images (default: SOURCE)")
    nuclei_labels: str | None = _option(None, "text", "a pattern for your own nuclear labels")
    cell_labels: str | None = _option(None, "text", "a pattern for your own cell labels")
    segmenter: Segmenter | None = _option(
        None, "function", "your own function from a field's images to labels, as module:function"
    )
    features: tuple[str, ...] = _option(
        FAMILIES[:-1],
        "texts",
        "a family of features to measure (default: all but texture)",
        choices=FAMILIES,
    )
    pixel_size: float | None = _option(
        None, "float", "micrometres per pixel (default: as the files say)", least=1e-6
    )
    quality: bool = _option(True, "flag", "exclude blurred, saturated, dirty and empty fields")
    keep_fields: tuple[str, ...] = _option(
        (), "texts", "a field to keep whatever its quality: [PLATE/]WELL[/SITE]"
    )
    exclude_fields: tuple[str, ...] = _option(
        (), "texts", "a field to leave out: [PLATE/]WELL[/SITE]"
    )
    edge_cells: bool = _option(False, "flag", "analyse the cells that the image's edge cuts")
    save_labels: bool = _option(False, "flag", "save each field's nuclei and cells as label images")

    # Analyses
    analyses: tuple[str, ...] = _option(
        (),
        "texts",
        "an analysis to run (default: all that suit the experiment)",
        choices=ANALYSIS_NAMES,
    )
    markers: dict[str, tuple[str, ...]] | None = _option(
        None,
        "markers",
        "a marker to model, as NAME or NAME=COLUMN,COLUMN, where * is any text (default: all)",
    )
    n_subpopulations: int | None = _option(
        None, "int", "subpopulations per marker (default: by BIC)", least=2
    )
    transform: str = _option("asinh", "text", "applied before fitting", choices=("asinh", "none"))
    cofactor: float | None = _option(
        None, "float", "c in asinh(x / c) (default: from each column's noise)", least=1e-12
    )
    normalisation: str = _option(
        "auto",
        "text",
        "bring plates' controls together by a gain, or not; auto aligns a table's quantiles",
        choices=("auto", "gain", "none"),
    )
    state_markers: tuple[str, ...] | None = _option(
        None, "texts", "a marker or column that cell states are found in"
    )
    states: str | None = _option(
        None, "text", "a column of your own labels for the cells, to take as their states"
    )
    n_states: int | None = _option(None, "int", "cell states (default: from the data)", least=1)
    state_names: dict[str, str] | None = _option(
        None, "pairs", "a state's name, as '3=B cells'; one name merges them"
    )
    keep_markers: tuple[str, ...] = _option(
        (), "texts", "a marker that the suggested panel must keep"
    )
    panel_size: int | None = _option(
        None,
        "int",
        "markers in the suggested panel (default: all that cannot be replaced)",
        least=1,
    )
    subtype_features: tuple[str, ...] | None = _option(
        None, "texts", "a column to find subtypes in"
    )
    n_groups: int | None = _option(
        None, "int", "groups of populations (default: from the data)", least=1
    )
    kmeans: str = _option("batched", "text", "whose k-means to use", choices=("batched", "cuml"))
    seed: int = _option(0, "int", "the seed of every random draw")

    # The papers' own methods
    bic_rule: str = _option(
        "range", "text", "what BIC's tolerance is 5 per cent of", choices=("range", "paper")
    )
    permutations: int | None = _option(
        None, "int", "for each pair of markers (default: until the error is small)", least=2
    )
    pooling: str = _option(
        "pooled", "text", "one spread of S3's null, or one per pair", choices=("pooled", "paper")
    )
    within_plates: bool = _option(True, "flag", "shuffle populations within their plates")
    distance: str = _option(
        "jensen-shannon",
        "text",
        "between populations",
        choices=("jensen-shannon", "kolmogorov-smirnov"),
    )

    # This run only
    device: str = _option("auto", "text", "where to compute", choices=("auto", "cpu", "cuda"))
    workers: int | None = _option(None, "int", "threads (default: the job's cores)", least=1)
    scheduler: str | None = _option(None, "text", "the address of a Dask scheduler")
    report: bool = _option(True, "flag", "write report.html")
    progress: bool = _option(True, "flag", "show progress")
    drop_missing: bool = _option(False, "flag", "forget the cells whose source has gone")
    reestimate: bool = _option(False, "flag", "estimate the diameter and illumination afresh")


OPTIONS: dict[str, Option] = {
    name: entry.metadata["option"]
    for name, entry in Settings.__dataclass_fields__.items()
    if entry.metadata
}
# A list may also be named for one of its items, as in --marker A --marker B.
SINGULAR = {
    name: "analysis" if name == "analyses" else name.removesuffix("s")
    for name, option in OPTIONS.items()
    if option.kind in LIST_KINDS
}
_NAMES = list(OPTIONS)
IMAGE_OPTIONS = _NAMES[_NAMES.index("pattern") : _NAMES.index("analyses")]
# Not saved with the results: repeating them unasked could fail, or discard cells.
TRANSIENT_OPTIONS = ("out", *_NAMES[_NAMES.index("workers") :])
SEGMENTER_KEY = "segmenter_key"  # identifies a saved segmenter, and marks it as not to be run


def saved_settings(settings: Settings) -> dict[str, Any]:
    """The settings that repeat a run, in plain types."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, Path) else value

    values = dict(vars(settings))
    for name in ("source", "population", "within", "replicate", "block"):  # seldom several
        values[name] = values[name][0] if len(values[name]) == 1 else values[name] or None
    if segmenter := settings.segmenter:
        values |= {"segmenter": segmenter.name, SEGMENTER_KEY: segmenter.key or None}
    return {
        name: plain(value)
        for name, value in values.items()
        if value is not None and name not in TRANSIENT_OPTIONS
    }
