"""Paragraphs for a paper's methods, which say what this run did and nothing else."""

from collections.abc import Sequence

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.panel.selection import MIN_R2
from gpuhet.report.subjects import FeatureNames, flagged, plate_words, replication
from gpuhet.report.wording import agreeing, counted, listed
from gpuhet.store.findings import Findings

CITATIONS = {
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. Journal of the Royal "
    "Statistical Society B 57(1), 289-300.",
    "Han et al. 2009": "Han J, Chang H, Fontenay G, Wang NJ, Gray JW, Parvin B (2009). "
    "Morphometric subtyping for a panel of breast cancer cell lines. IEEE International Symposium "
    "on Biomedical Imaging, 791-794.",
    "Smyth 2004": "Smyth GK (2004). Linear models and empirical Bayes methods for assessing "
    "differential expression in microarray experiments. Statistical Applications in Genetics and "
    "Molecular Biology 3, article 3.",
    "Steininger et al. 2015": "Steininger RJ, Rajaram S, Girard L, Minna JD, Wu LF, Altschuler SJ "
    "(2015). On comparing heterogeneity across biomarkers. Cytometry Part A 87(6), 558-567.",
    "Tibshirani et al. 2001": "Tibshirani R, Walther G, Hastie T (2001). Estimating the number of "
    "clusters in a data set via the gap statistic. Journal of the Royal Statistical Society B "
    "63(2), 411-423.",
    "Zhang et al. 1999": "Zhang JH, Chung TDY, Oldenburg KR (1999). A simple statistical parameter "
    "for use in evaluation and validation of high throughput screening assays. Journal of "
    "Biomolecular Screening 4(2), 67-73.",
}
FALSE_DISCOVERIES = "false discovery rates (Benjamini and Hochberg 1995)"


def _cell_bodies(results: Findings) -> str:
    settings = results.settings
    if settings.get("cell_labels"):
        return "Cell bodies were taken from label images that were supplied."
    if distance := settings.get("cell_distance"):
        return f"Cell bodies reached {distance:g} pixels from their nuclei."
    others = [m for m in results.features["marker"].dropna().unique() if m != settings["nuclei"]]
    if stains := settings.get("cytoplasm", others):
        return f"Cell bodies were grown from the nuclei over {listed(stains)}."
    return "Cell bodies reached half a nuclear diameter from their nuclei."


def _images(results: Findings) -> list[str]:
    settings, said = results.settings, []
    if results.provenance["inputs"].get("channels corrected for illumination"):
        said.append("Uneven illumination was estimated from a sample of fields and divided out.")
    if radius := settings.get("background_radius"):
        element = (
            "ImageJ's rolling ball" if settings["background"] == "imagej" else "a flat opening"
        )
        said.append(f"Background was removed with {element} (radius {radius:.3g} pixels).")
    if segmenter := settings.get("segmenter"):
        said.append(f"Outlines came from the function {segmenter}, as far as it gave them.")
    elif settings.get("nuclei_labels"):
        said.append("Nuclei were taken from label images that were supplied.")
    else:
        said.append(
            f"Nuclei were found in {settings['nuclei']} from the scale-space Hessian (after Han et "
            f"al. 2009; typical diameter {settings['diameter']:.3g} pixels)."
        )
    families = [name.replace("radial", "radial distribution") for name in settings["features"]]
    said += [_cell_bodies(results), f"Features of {listed(families)} were measured."]
    if lost := int((results.fields["status"] != "ok").sum()):
        total = counted(len(results.fields), "field")
        said.append(f"Of {total}, {lost:,} {'was' if lost == 1 else 'were'} left out.")
    return said + ["Cells cut by an image's edge were left out."] * (not settings["edge_cells"])


def _preparation(results: Findings) -> list[str]:
    made, settings, gains = results.provenance, results.settings, results.gains
    cells = counted(int(results.populations["cells"].sum()), "cell")
    said = [
        f"We analysed {cells} of {counted(len(results.populations), 'population')} with gpuhet "
        f"{made['version']} (seed {made['seed']})."
    ]
    if len(results.fields):
        said += _images(results)
    if gates := settings.get("where"):
        said.append(f"Only cells with {listed(gates)} were kept.")
    if gains is not None and gains.changed.any(axis=None):
        how = "aligning the quantiles" if gains.method == "quantiles" else "scaling to the median"
        controls = listed(settings.get("controls") or flagged(results, "control"))
        said.append(
            f"Each {plate_words(results)[0]} was normalised by {how} of its controls ({controls})."
        )
    if settings["transform"] == "asinh":
        if cofactor := settings.get("cofactor"):
            said.append(f"Values were transformed as asinh(x / {cofactor:g}).")
        else:
            said.append(
                "Values were transformed as asinh(x / c), with c estimated for each feature."
            )
    if unusual := flagged(results, "unusual"):
        said.append(
            f"{counted(len(unusual), 'population')} with extreme levels of nearly every marker "
            f"({listed(unusual)}) {agreeing(unusual, 'was', 'were')} marked as unusual."
        )
    return said


def _effects(results: Findings, effects: Effects) -> list[str]:
    said = []
    if len(effects.populations):
        unit, block = replication(results)
        blocks = f", blocked by {block}" if block else ""
        said.append(
            f"Populations were compared with {listed(effects.controls)} in a weighted linear model "
            f"of the replicates' means, with each {unit} as a replicate{blocks}. Effects are in "
            "standard deviations of the control cells."
        )
    if effects.populations["q_value"].notna().any():
        said.append(f"Tests used moderated variances (Smyth 2004) and {FALSE_DISCOVERIES}.")
    if effects.curves["p_value"].notna().any():
        said.append(
            "Four-parameter Hill curves were fitted to the replicates' means, with 95% profile "
            "intervals for the EC50."
        )
    if (effects.curves["response"] != "cannot tell").any():
        said.append(
            "Graded responses were told from all-or-none ones by the distribution of single cells "
            "at a middle dose."
        )
    if effects.z_prime.notna().any():
        said.append(
            f"Z' (Zhang et al. 1999) compares {listed(effects.positives)} with the controls."
        )
    return said


def _markers(results: Findings) -> list[str]:
    settings, said = results.settings, []
    if settings.get("reference"):
        said.append("Subpopulations and states were taken from a reference experiment.")
    elif results.model is not None:
        basis = "value" if settings.get("bic_rule") == "paper" else "range"
        components = (
            f"{k} components"
            if (k := settings.get("n_subpopulations"))
            else "the fewest components (2 to 10) whose mean BIC was within 5% of its "
            f"{basis} from the lowest"
        )
        said.append(
            "For each marker, Gaussian mixtures were fitted to ten samples of up to 10,000 cells, "
            f"drawn equally from the populations, with {components}."
        )
    if results.s3 is not None:
        said.append(
            "Markers were compared by the S3 score (Steininger et al. 2015), against permuted "
            f"populations, with {FALSE_DISCOVERIES}."
        )
    if (panel := results.panel) is not None and panel.variance_kept is not None:
        said.append(
            "A marker counted as replaceable if linear regression on the kept markers that were "
            f"stained with it reached R² {MIN_R2} in the single cells of held-out populations."
        )
    return said


def _populations(results: Findings) -> list[str]:
    said = []
    if (states := results.states) is not None and not results.settings.get("reference"):
        said.append(
            f"Cell states were found in {counted(len(states.markers), 'feature')} "
            f"({listed(map(FeatureNames(results.features), states.markers), 12)}) by "
            "splitting the cells at valleys of their density."
        )
        if states.continuum:
            said.append("Cells that formed a continuum were divided further, to describe it.")
    if (subtypes := results.subtypes) is None or (
        subtypes.p_value is None and subtypes.n_groups == 1
    ):
        return said
    cut = (
        f"into {counted(subtypes.n_groups, 'group')}"
        if results.settings.get("n_groups")
        else "by the gap statistic (Tibshirani et al. 2001), which allows a single group"
    )
    said.append(
        "Populations were grouped by consensus clustering (Han et al. 2009): 100 equal draws of "
        f"cells were clustered by k-means on {counted(len(subtypes.features), 'z-scored feature')} "
        f"into {listed(subtypes.consensus_by_n)} clusters, the populations' shares of those were "
        f"compared by {subtypes.distance.title()} distance, and Ward's tree was cut {cut}."
    )
    agreements = {"class": subtypes.agreement, plate_words(results)[0]: subtypes.plate_agreement}
    if tested := [name for name, one in agreements.items() if one and one.explained is not None]:
        said.append(
            f"The share of those distances that is explained by {listed(tested)} was tested by "
            "permutation."
        )
    return said


def methods(results: Findings) -> list[str]:
    """The paragraphs."""
    effects = _effects(results, results.effects) if results.effects else []
    parts = _preparation(results), effects, _populations(results), _markers(results)
    return [" ".join(sentences) for sentences in parts if sentences]


def citations(paragraphs: Sequence[str]) -> list[str]:
    """The papers that the paragraphs cite."""
    return [full for short, full in CITATIONS.items() if short in " ".join(paragraphs)]
