"""Image panels with known nuclei, subpopulations, marker relations and groups."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile

from gpuhet.backend.threads import parallel_map
from gpuhet.simulation.fields import NUCLEAR_STAIN, TRAITS, SimulatedField, record, render_field
from gpuhet.simulation.files import PATTERN, simulating
from gpuhet.simulation.presets import DEMO, PanelDesign
from gpuhet.simulation.truth import Truth, lay_out_wells, place_populations, plant_truth

DEFOCUS = 0.25  # nuclear diameters: the sigma of a blurred field


@dataclass(frozen=True)
class SimulatedPanel:
    """A panel on disk and what was planted in it."""

    folder: Path
    keywords: dict[str, Any]  # for `gpuhet.run(folder, out=..., **keywords)`
    truth: Truth
    platemap: pd.DataFrame
    fields: pd.DataFrame  # plate, well, site, population, staining_set, n_cells, blurred
    traits: pd.DataFrame  # population x trait: the means, in SDs between cells
    design: PanelDesign
    seed: int

    def render(self, plate: str, well: str, site: int = 1) -> SimulatedField:
        """Draw a field again, pixel for pixel, with its true labels."""
        places = pd.MultiIndex.from_frame(self.fields[["plate", "well", "site"]])
        return self._render(places.get_loc((plate, well, site)))

    def _render(self, index: int) -> SimulatedField:
        field, design = self.fields.iloc[index], self.design
        rng = np.random.default_rng([self.seed, 1, index])
        markers = (NUCLEAR_STAIN, *design.staining_sets[field["staining_set"]])
        scatter = rng.standard_normal((field["n_cells"], len(TRAITS)))
        return render_field(
            self.traits.loc[field["population"]].to_numpy() + scatter,
            self.truth.draw_states(field["population"], markers, field["n_cells"], rng),
            rng,
            gains=self.truth.gains.loc[field["plate"]].to_dict(),
            shape=design.shape,
            diameter=design.diameter,
            touching=design.touching,
            blur=DEFOCUS * design.diameter * field["blurred"],
            vignetting=design.vignetting,
        )

    def _write(self, index: int) -> None:
        images = list(self._render(index).images.values())
        rng = np.random.default_rng([self.seed, 2, index])
        while len(images) < _channel_count(self.design):  # a microscope images blank channels too
            dark = np.zeros(self.design.shape, np.float32)
            images.append(record(dark, rng, blur=0, vignetting=self.design.vignetting))
        place = self.fields.iloc[index][["plate", "well", "site"]].to_dict()
        for channel, image in enumerate(images, start=1):
            path = self.folder / PATTERN.format(channel=channel, **place)
            tifffile.imwrite(path, image, metadata=None)


def _channel_count(design: PanelDesign) -> int:
    return 1 + max(map(len, design.staining_sets))


def _platemap(design: PanelDesign, truth: Truth, wells: pd.DataFrame) -> pd.DataFrame:
    platemap = wells[["plate", "well", "population"]].copy()
    platemap["control"] = np.where(wells["population"].isin(truth.controls), "yes", "")
    if design.n_groups > 1:
        platemap["class"] = [f"type {truth.groups[name]}" for name in wells["population"]]
    for channel in range(_channel_count(design)):
        stains = [(NUCLEAR_STAIN, *design.staining_sets[i]) for i in wells["staining_set"]]
        platemap[f"channel_{channel + 1}"] = [
            s[channel] if channel < len(s) else "" for s in stains
        ]
    return platemap.sort_values(["plate", "well"], ignore_index=True)


def simulate_panel(
    folder: str | PathLike[str], design: PanelDesign = DEMO, *, seed: int = 0
) -> SimulatedPanel:
    """Write a panel into `folder`, as 16-bit TIFFs and a plate map, on all the cores.

    With several groups, the plate map's column `class` holds the planted ones. An earlier
    simulated panel in the folder is replaced, and a folder with other such files is refused.
    """
    rng, folder = np.random.default_rng([seed, 0]), Path(folder).expanduser()
    truth = plant_truth(
        rng,
        n_populations=design.n_populations,
        markers={NUCLEAR_STAIN: None, **design.markers},
        n_states=design.n_states,
        n_groups=design.n_groups,
        n_plates=design.n_plates,
        plate_gain=design.plate_gain,
        n_controls=design.n_controls,
    )
    traits = place_populations(
        truth, len(TRAITS), rng, separation=design.separation, spread=design.spread
    )
    wells = lay_out_wells(truth, len(design.staining_sets), design.n_wells)
    sites = pd.DataFrame({"site": np.arange(1, design.n_sites + 1)})
    fields = wells.merge(sites, how="cross").iloc[: design.max_fields].copy()
    fields["n_cells"] = rng.poisson(design.cells_per_field, len(fields))
    one_per_well = fields.sample(frac=1, random_state=rng).drop_duplicates(["plate", "well"])
    fields["blurred"] = fields.index.isin(one_per_well.index[: design.n_blurred])

    platemap = _platemap(design, truth, fields.drop_duplicates(["plate", "well"]))
    places = fields[["plate", "well", "site"]].to_dict("records")
    channels = range(1, _channel_count(design) + 1)
    names = ["platemap.csv", *(PATTERN.format(channel=c, **p) for p in places for c in channels)]
    path = folder / "platemap.csv"
    panel = SimulatedPanel(
        folder=folder,
        keywords={"pattern": PATTERN, "platemap": path, "nuclei": NUCLEAR_STAIN},
        truth=truth,
        platemap=platemap,
        fields=fields,
        traits=traits.set_axis(TRAITS, axis=1),
        design=design,
        seed=seed,
    )
    with simulating(folder, names):
        platemap.to_csv(path, index=False)
        parallel_map(panel._write, range(len(fields)))
    return panel
