"""Designs of simulated image panels: the demo, and the experiments of the two papers."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from gpuhet.simulation.truth import BY_GROUP


@dataclass(frozen=True, kw_only=True)
class PanelDesign:
    """An imaging experiment. Every well is stained for DNA, in channel 1, and for one set."""

    n_populations: int
    markers: Mapping[str, str | None]  # marker -> pathway, as in `simulate_cells`; with "DNA"
    staining_sets: tuple[tuple[str, ...], ...] = ((),)  # a shorter set leaves blank channels
    n_states: int = 3
    n_groups: int = 1
    separation: float = 3.0  # between the groups' nuclear traits, in SDs between cells
    spread: float = 0.15  # between the populations of a group, per trait, in the same unit
    n_plates: int = 1
    plate_gain: float = 0.0  # log gains run from about minus this to plus this
    n_controls: int = 0  # populations that are on every plate
    n_wells: int = 1  # per population and staining set
    n_sites: int = 1  # fields per well
    max_fields: int | None = None  # cuts the last replicate wells short
    cells_per_field: float = 180.0  # on average
    shape: tuple[int, int] = (512, 512)
    diameter: float = 16.0  # of the nuclei, in pixels
    touching: float = 0.15  # share of the nuclei
    vignetting: float = 0.0  # share of the light lost in the corners
    n_blurred: int = 0  # fields out of focus, each in a different well


# Two pairs of related markers that are never stained together, and one that is related to none.
DEMO = PanelDesign(
    n_populations=18,
    markers={
        "DNA": BY_GROUP,
        "pAkt": "PI3K",
        "E-cadherin": "EMT",
        "pPTEN": "PI3K",
        "vimentin": "EMT",
        "pSTAT3": "JAK",
    },
    staining_sets=(("pAkt", "E-cadherin"), ("pPTEN", "vimentin"), ("pSTAT3",)),
    n_groups=3,
    cells_per_field=240.0,
    diameter=15.0,
)

# The layout of the lung cancer panel of Steininger et al. (2015). The relations are invented.
S3_STUDY = PanelDesign(
    n_populations=33,
    markers={
        "DNA": "cell cycle",
        "beta-catenin": "EMT",
        "vimentin": "EMT",
        "pSTAT3": "JAK",
        "pPTEN": "PI3K",
        "pAkt": "PI3K",
        "H3K9Ac": "chromatin",
        "E-cadherin": "EMT",
    },
    staining_sets=(
        ("beta-catenin", "vimentin"),
        ("pSTAT3", "pPTEN"),
        ("pAkt", "H3K9Ac"),
        ("E-cadherin",),
    ),
    n_plates=4,
    plate_gain=0.4,
    n_controls=2,
    n_sites=2,
    cells_per_field=200.0,
    diameter=15.0,
    vignetting=0.35,
    n_blurred=8,
)


def breast_study(scale: float = 1.0) -> PanelDesign:
    """The 41 lines of Han et al.: at scale 1, 3,648 images (DNA and BrdU) of 862,000 cells.

    The number of fields follows `scale`, down to one for each line and one more for the control.
    """
    wells_per_replicate = 42  # the control is on both plates
    n_fields = max(round(1824 * scale), wells_per_replicate)
    n_sites = min(n_fields // wells_per_replicate, 4)
    return PanelDesign(
        n_populations=41,
        markers={"DNA": BY_GROUP, "BrdU": BY_GROUP},
        staining_sets=(("BrdU",),),
        n_states=2,
        n_groups=2,
        n_plates=2,
        plate_gain=0.1,
        n_controls=1,
        n_wells=ceil(n_fields / n_sites / wells_per_replicate),
        n_sites=n_sites,
        max_fields=n_fields,
        cells_per_field=472.5,
        shape=(640, 640),
        diameter=14.0,
        vignetting=0.15,
    )
