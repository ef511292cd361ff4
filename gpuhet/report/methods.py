"""Paragraphs for a paper's methods, which say what this run did and nothing else."""

from collections.abc import Iterator, Sequence

from gpuhet.analysis.normalise.batches import share_of_distances
from gpuhet.report.facts import (
    antibodies,
    census,
    control_names,
    flagged,
    lost_fields,
    normalised,
    replication,
)
from gpuhet.report.vocabulary import FAMILIES, Vocabulary
from gpuhet.report.wording import agreeing, counted, listed, plural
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
MAX_FEATURES_NAMED = 64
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


def _images(results: Findings) -> Iterator[str]:
    settings = results.settings
    if results.provenance["inputs"].get("channels corrected for illumination"):
        yield "Uneven illumination was estimated from a sample of fields and divided out."
    if radius := settings.get("background_radius"):
        how = "ImageJ's rolling ball" if settings["background"] == "imagej" else "a flat opening"
        yield f"Background was removed with {how} (radius {radius:.3g} pixels)."
    if segmenter := settings.get("segmenter"):
        yield f"Outlines came from the function {segmenter}, as far as it gave them."
    elif settings.get("nuclei_labels"):
        yield "Nuclei were taken from label images that were supplied."
    else:
        yield (
            f"Nuclei were found in {settings['nuclei']} from the scale-space Hessian (after Han et "
            f"al. 2009; typical diameter {settings['diameter']:.3g} pixels)."
        )
    yield _cell_bodies(results)
    families = dict.fromkeys(FAMILIES.get(family, family) for family in settings["features"])
    yield f"Features of {listed(families)} were measured."
    if settings.get("quality", True):
        yield "Fields were checked for blur, saturation and debris."
    if len(lost := lost_fields(results)):
        total = counted(len(results.fields), "field")
        yield f"Of {total}, {len(lost):,} {agreeing(lost, 'was', 'were')} left out."
    if not settings["edge_cells"]:
        yield "Cells cut by an image's edge were left out."


def _preparation(results: Findings, words: Vocabulary) -> Iterator[str]:
    settings, gains = results.settings, results.gains
    program = "gpuhet {version} (seed {seed})".format_map(results.provenance)
    yield f"We analysed {census(results, words)} with {program}."
    if len(results.fields):
        yield from _images(results)
    if gates := settings.get("where"):
        yield f"Only cells with {listed(gates)} were kept."
    if gains is not None and normalised(results):
        how = "aligning the quantiles" if gains.method == "quantiles" else "scaling to the median"
        controls = listed(settings.get("controls") or flagged(results, "control"))
        yield f"Each {words.plate} was normalised by {how} of its controls ({controls})."
    if settings["transform"] == "asinh":
        if cofactor := settings.get("cofactor"):
            yield f"Values were transformed as asinh(x / {cofactor:g})."
        else:
            yield "Values were transformed as asinh(x / c), with c estimated for each feature."
    if unusual := flagged(results, "unusual"):
        yield (
            f"{listed(unusual)}, with extreme levels of nearly every marker, "
            f"{agreeing(unusual, 'was', 'were')} marked as unusual."
        )


def _effects(results: Findings, words: Vocabulary) -> Iterator[str]:
    if (effects := results.effects) is None:
        return
    if len(effects.populations):
        unit, block = replication(effects, words)
        yield (
            f"{plural(words.compared).capitalize()} were compared with the controls "
            f"({control_names(effects)}) in a weighted linear model of the replicates' means, "
            f"with each {unit} as a replicate{f', blocked by {block}' if block else ''}. Effects "
            f"are in standard deviations of the control {words.row}s."
        )
    if effects.populations["q_value"].notna().any():
        yield f"Tests used moderated variances (Smyth 2004) and {FALSE_DISCOVERIES}."
    if effects.is_screen:
        yield (
            "Rows, columns and cell density were fitted to each plate's inactive wells and taken "
            "out. Hits were called on the length of the whitened profile, against the bulk of the "
            "wells, and grouped by average linkage of their cosines."
        )
    if effects.curves["p_value"].notna().any():
        yield (
            "Four-parameter Hill curves were fitted to the replicates' means in the measured "
            "units, with 95% profile intervals for the EC50."
        )
    if (effects.curves["response"] != "cannot tell").any():
        yield (
            "Graded responses were told from all-or-none ones by the distribution of single cells "
            "at a middle dose."
        )
    if effects.z_prime.notna().any():
        positives = listed(effects.positives)
        yield f"Z' (Zhang et al. 1999) compares the negative and positive ({positives}) controls."


def _populations(results: Findings, words: Vocabulary) -> Iterator[str]:
    states, subtypes = results.states, results.subtypes
    if states is not None and states.column is not None:
        yield f"Cell states were the labels in the column “{states.column}”."
    elif states is not None and not results.settings.get("reference"):
        features = listed(map(words.feature, states.markers), MAX_FEATURES_NAMED)
        yield (
            f"Cell states were found in {counted(len(states.markers), 'feature')} ({features}) by "
            "a mixture of Gaussians with a shared covariance, whose close components were pooled."
        )
        if len(states.found_as) > states.n_states:
            yield f"The {len(states.found_as)} states were then merged into {states.n_states}."
    if subtypes is None or (subtypes.p_value is None and subtypes.n_groups == 1):
        return
    cut = "by the gap statistic (Tibshirani et al. 2001), which allows a single group"
    cut += "; groups that ran into each other were joined"
    if results.settings.get("n_groups"):
        cut = f"into {counted(subtypes.n_groups, 'group')}"
    yield (
        f"{words.populations.capitalize()} were grouped by consensus clustering (Han et al. 2009): "
        "100 equal draws of cells were clustered by k-means on "
        f"{counted(len(subtypes.features), 'z-scored feature')} into "
        f"{listed(subtypes.consensus_by_n)} clusters, the {words.populations}' shares of those "
        f"were compared by {subtypes.distance.title()} distance, and Ward's tree was cut {cut}."
    )
    agreements = {"class": subtypes.agreement, words.plate: subtypes.plate_agreement}
    if tested := listed(name for name, one in agreements.items() if share_of_distances(one)):
        yield f"The share of those distances explained by {tested} was tested by permutation."


def _markers(results: Findings, words: Vocabulary) -> Iterator[str]:
    settings, panel = results.settings, results.panel
    if settings.get("reference"):
        yield "Subpopulations and states were taken from a reference experiment."
    elif results.model is not None:
        basis = "value" if settings.get("bic_rule") == "paper" else "range"
        components = (
            f"{k} components"
            if (k := settings.get("n_subpopulations"))
            else "the fewest components (2 to 10) whose mean BIC was within 5% of its "
            f"{basis} from the lowest"
        )
        yield (
            "For each marker, Gaussian mixtures were fitted to ten sets of up to 10,000 cells, "
            f"drawn equally from the {words.populations}, with {components}."
        )
    if results.s3 is not None:
        yield (
            "Markers were compared by the S3 score (Steininger et al. 2015), against permuted "
            f"{words.populations}, with {FALSE_DISCOVERIES}."
        )
    if panel is not None and panel.variance_kept is not None and len(antibodies(panel)) > 1:
        yield (
            "A marker counted as replaceable if linear regression on the kept markers that were "
            f"stained with it reached R² {panel.min_r2} in single cells of held-out "
            f"{words.populations}."
        )


def methods(results: Findings, words: Vocabulary) -> list[str]:
    """The paragraphs."""
    topics = _preparation, _effects, _populations, _markers
    return list(filter(None, (" ".join(topic(results, words)) for topic in topics)))


def citations(paragraphs: Sequence[str]) -> list[str]:
    """The papers that the paragraphs cite."""
    return [full for short, full in CITATIONS.items() if short in " ".join(paragraphs)]
