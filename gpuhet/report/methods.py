"""A paragraph for a paper's methods, which says what this run did."""

from gpuhet.report.wording import counted, listed
from gpuhet.store.findings import Findings

CITATIONS = (
    "Steininger RJ, Rajaram S, Girard L, Minna JD, Wu LF, Altschuler SJ (2015). On comparing "
    "heterogeneity across biomarkers. Cytometry Part A 87(6), 558-567.",
    "Han J, Chang H, Fontenay G, Wang NJ, Gray JW, Parvin B (2009). Morphometric subtyping for a "
    "panel of breast cancer cell lines. IEEE International Symposium on Biomedical Imaging, "
    "791-794.",
)


def _images(results: Findings) -> list[str]:
    settings, said = results.settings, []
    if results.provenance["inputs"].get("channels corrected for illumination"):
        said.append("Uneven illumination was estimated from a sample of fields and divided out.")
    if radius := settings.get("background_radius"):
        element = (
            "ImageJ's rolling ball" if settings["background"] == "imagej" else "a flat opening"
        )
        said.append(f"Background was removed with {element} (radius {radius:g} pixels).")
    if settings.get("nuclei_labels"):
        said.append("Nuclei were taken from label images that were supplied.")
    else:
        said.append(
            f"Nuclei were found in {settings['nuclei']} from the scale-space Hessian (after Han et "
            f"al. 2009; typical diameter {settings['diameter']:g} pixels)."
        )
    if settings.get("cell_labels"):
        said.append("Cell bodies were taken from label images that were supplied.")
    elif distance := settings.get("cell_distance"):
        said.append(f"Cell bodies reached {distance:g} pixels from their nuclei.")
    else:
        said.append(
            "Cell bodies were grown from the nuclei on the other stains, or else by distance."
        )
    lost = int((results.fields["status"] != "ok").sum())
    said.append(
        f"Features of {listed(settings['features'])} were measured. {lost:,} of "
        f"{counted(len(results.fields), 'field')} were excluded or unreadable"
        + ("." if settings["edge_cells"] else ", and cells cut by an image's edge were left out.")
    )
    return said


def methods(results: Findings) -> str:
    """The paragraph."""
    made, settings = results.provenance, results.settings
    cells = counted(int(results.populations["cells"].sum()), "cell")
    said = [
        f"{cells} of {counted(len(results.populations), 'population')} were analysed with gpuhet "
        f"{made['version']} (seed {made['seed']})."
    ]
    if len(results.fields):
        said += _images(results)
    if results.gains is not None and (results.gains.gains != 1).any(axis=None):
        said.append(
            "Each plate's intensities were scaled to the median of its control populations."
        )
    if results.model is not None:
        k = settings.get("n_subpopulations")
        said.append(
            "For each marker, ten Gaussian mixtures were fitted to samples of 10,000 cells, drawn "
            "equally from the populations"
            + (
                " and transformed by asinh(x / median |x|)"
                if settings["transform"] == "asinh"
                else ""
            )
            + (
                f", with {k} components."
                if k
                else "; the number of components was the smallest from 2 to 10 whose mean BIC was "
                "within 5% of its range from the lowest."
            )
        )
    if results.s3 is not None:
        said.append(
            "Markers were compared by the S3 score (Steininger et al. 2015), with a null of "
            "permuted populations (within plates where the layout allowed), pooled over the "
            "replicate mixtures. False discovery rates are Benjamini and Hochberg's."
        )
    if (subtypes := results.subtypes) is not None:
        said.append(
            "Populations were grouped by consensus clustering (Han et al. 2009): 100 equal draws "
            "of cells were clustered by k-means on "
            f"{counted(len(subtypes.features), 'z-scored feature')} into "
            f"{listed(subtypes.consensus_by_n)} clusters, the populations' shares of those were "
            "compared by Jensen-Shannon distance, and Ward's tree was cut "
            + (
                f"into {counted(subtypes.n_groups, 'group')}."
                if settings.get("n_groups")
                else "by a gap statistic that allows a single group."
            )
        )
    return " ".join(said)
