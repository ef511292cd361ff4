"""The columns of an image run's cells, and which of them each analysis takes unasked."""

from collections.abc import Collection

import pandas as pd

from gpuhet.features.columns import Column
from gpuhet.pipeline.analyses.questions import SourceColumns
from gpuhet.pipeline.cells.images import COMPONENT, LENGTH_POWERS, RATIO
from gpuhet.pipeline.images.survey import Staining
from gpuhet.settings import Settings


def image_dictionary(
    settings: Settings, staining: Staining, stored: Collection[str] | None = None
) -> pd.DataFrame:
    """Describe the columns, with a component for each texture statistic until those are fitted.

    `stored` names the columns of cells that an earlier method measured.
    """
    from gpuhet.features.dictionary import feature_dictionary

    features = feature_dictionary(
        staining.markers,
        features=settings.features,
        pixel_size=settings.pixel_size,
        nuclear_stain=staining.nuclei,
    ).drop(index="field")
    sets = {frozenset([None, *stains.values()]) for stains in staining.wells.values()}
    pairs = features[["marker", "partner"]].itertuples(index=False)
    features = features[[any(stains.issuperset(pair) for stains in sets) for pair in pairs]].copy()
    names, texture = features.index.to_series(), features["family"] == "texture"
    # Outside the nucleus, the nuclear stain shows only the neighbours and the haze.
    outside = names.str.startswith((f"{staining.nuclei}_cytoplasm_", staining.nuclei + RATIO))
    features["clustered"] &= ~outside & ~texture
    if stored is not None:
        in_pixels = names.mask(features["unit"].isin(LENGTH_POWERS), names.str.rpartition("_")[0])
        derived = texture | names.str.endswith(RATIO) | (features["family"] == "identifier")
        features = features[in_pixels.isin(stored) | derived]
    counts = features.query("family == 'texture'")["marker"].value_counts(sort=False)
    components = [
        Column(
            f"{marker}_texture_pc{number:02}",
            f"Principal component {number} of the texture of {marker} in the nucleus",
            "",
            COMPONENT,
            marker,
            label=f"{marker} texture, component {number}",
        )
        for marker, count in counts.items()
        for number in range(1, count + 1)
    ]
    added = [pd.DataFrame(components).set_index("name")] if components else []
    return pd.concat([features, *added]).rename_axis("column")


def image_offer(
    features: pd.DataFrame, staining: Staining, labels: tuple[str, ...]
) -> SourceColumns:
    from gpuhet.features.intensity import mean_column

    nuclei, stains = staining.nuclei, staining.markers[1:]
    # Level and localisation both count, but the nuclear stain has only a level.
    markers = {nuclei: [mean_column(nuclei, "nucleus")]}
    markers |= {m: [mean_column(m, "nucleus"), mean_column(m, "cytoplasm")] for m in stains}
    everywhere = set.intersection(*({*well.values()} for well in staining.wells.values()))
    shared = features["marker"].isna() | features["marker"].isin(everywhere)
    # Every measurement is tested, but once, and the nuclear stain only in the nucleus.
    names = features.index.to_series()
    untested = features["family"].isin(["identifier", "position", "texture"])
    untested |= features["unit"].isin(LENGTH_POWERS)
    untested |= names.str.startswith((f"{nuclei}_cytoplasm_", nuclei + RATIO))
    # Most stains have a few stray spots in a well, and these would rest on them alone.
    untested |= names.str.endswith(("_spot_diameter", "_spot_brightness"))
    return SourceColumns(
        features=features,
        markers=markers,
        labels=labels,
        morphometry=list(features.index[shared & features["clustered"]]),
        responses=list(names[~untested]),
        nuclei=nuclei,
    )
