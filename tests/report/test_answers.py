"""The wording of each kind of verdict."""

import re
from dataclasses import replace
from html import escape

import numpy as np
import pandas as pd
import pytest

import gpuhet
from gpuhet.analysis.effects.compare import compare_to_controls
from gpuhet.analysis.panel import verdicts
from gpuhet.pipeline.images import faults
from gpuhet.report.answers.actions import action
from gpuhet.report.answers.effects import Changes
from gpuhet.report.answers.story import tell
from gpuhet.report.methods import citations
from gpuhet.report.methods import methods as methods_in
from gpuhet.report.page import write_page
from gpuhet.report.summary import summary
from gpuhet.report.vocabulary import Vocabulary
from tests.report.experiments import EC50, screen_cells, single_doses
from tests.support.panels import AWKWARD_NAMES, QUIET


def answer(results, section):
    return next(one for one in tell(results).answers if one.section == section)


def methods(results):
    return methods_in(results, Vocabulary.of(results))


def with_effects(results, cells, **options):
    return replace(results, effects=compare_to_controls(cells, controls=["DMSO"], **options))


def with_subtypes(results, **changes):
    settings = results.settings | {"n_groups": None}
    changes.setdefault("gradient", False)
    return replace(results, settings=settings, subtypes=replace(results.subtypes, **changes))


def test_doses_lead_a_screen_with_the_ec50_and_the_manner_of_response(screen):
    headline = summary(screen)[1]
    for name, manner in (("=1+1", "gradually (cells respond by degrees)"), ("a/b", "all-or-none")):
        ec50 = re.search(
            rf"{re.escape(name)} raises signal, {re.escape(manner)}: EC50 ([\d.]+) µM\.", headline
        )
        # The graded response is so in the logarithm, and in the table's units is half done later.
        half = np.log((1 + np.exp(0.8)) / 2) / 0.8 if name == "=1+1" else 0.5
        assert float(ec50[1]) == pytest.approx(EC50 * half / (1 - half), rel=0.2)
    assert "There is no EC50 for $x_1^$: the response is flat, within the noise." in headline
    doses = answer(screen, "doses")
    assert "q < 0.05" in doses.rule
    share = re.search(r"all-or-none, and about (\d+)% or more of them do", " ".join(doses.details))
    assert int(share[1]) == pytest.approx(100 * 100 / (100 + EC50), abs=8)
    assert "The assay separates its negative and positive controls well" in doses.details[-1]
    assert not any("marker" in line for line in summary(screen))


def test_many_series_are_counted(screen):
    curves = screen.effects.curves
    copies = [curves.assign(series=curves["series"] + str(n)) for n in range(4)]
    effects = replace(screen.effects, curves=pd.concat(copies, ignore_index=True))
    headline = answer(replace(screen, effects=effects), "doses").headline
    assert headline.startswith("8 of the 12 dose series give an EC50. The clearest: ")


def test_too_few_doses_for_a_curve_let_the_effects_lead(screen):
    cells = screen_cells("a", "b", "c").query("dose in (0, 1, 100)")
    effects, doses = summary(with_effects(screen, cells))[1:3]
    assert "conditions differ from DMSO" in effects
    assert doses == "There is no EC50 for a, b and c: for each, a curve needs 4 doses above zero."


def test_a_compound_that_kills_is_said_to(screen):
    cells = screen_cells("a", "b", "c")
    chances = np.where(cells["compound"] == "b", 0.1 + 0.8 * EC50 / (EC50 + cells["dose"]), 0.9)
    cells = cells[np.random.default_rng(0).random(len(cells)) < chances]
    assert re.search(
        r"b lowers the number of cells: EC50|Cells are lost with rising doses of b \(EC50",
        summary(with_effects(screen, cells))[1],
    )


def test_low_doses_group_with_the_negative_control(screen):
    high = screen.subtypes.groups.index.str.fullmatch(r"full|.* (10|30|100)")
    groups = pd.Series(1 + high, screen.subtypes.groups.index)
    told = answer(with_subtypes(screen, n_groups=2, groups=groups, p_value=0.03), "groups")
    assert told.headline == (
        "The 23 conditions fall into 2 groups, on moderate evidence (p = 0.03). Low doses group "
        "with the negative control, and high doses with the positive."
    )
    assert "a/b 0.1 to 3 µM" in told.details[0]
    assert "3 features: signal, other and mirror" in told.rule
    groups["a/b 0.3"] = 2
    told = answer(with_subtypes(screen, n_groups=2, groups=groups, p_value=0.001), "groups")
    assert told.headline.endswith("on strong evidence (p = 0.001).")


@pytest.mark.parametrize(("n_groups", "words"), [(1, "no gap parts them"), (2, "at 2 places")])
def test_a_gradient_is_no_evidence_for_groups(screen, n_groups, words):
    told = answer(with_subtypes(screen, n_groups=n_groups, gradient=True, p_value=0.002), "groups")
    assert told.headline.startswith("The 23 conditions form a gradient")
    assert words in told.headline
    assert "strong" not in told.headline


@pytest.mark.parametrize(
    ("p_value", "words"),
    [
        (0.4, "No distinct groups were found among the 23 conditions (p = 0.4). They differ by"),
        (None, "Whether there are groups cannot be tested with 23 conditions."),
    ],
)
def test_no_groups(screen, p_value, words):
    one = with_subtypes(screen, n_groups=1, p_value=p_value)
    assert answer(one, "groups").headline.startswith(words)


@pytest.mark.parametrize(
    ("shares", "replicates", "words"),
    [
        ({"a": 1}, 3, r"a differs from DMSO \(q < 0.05\)\. a raises signal \(\+\d\.\d SD\)\."),
        ({"a": -1, "b": 0}, 3, r"1 of the 2 conditions differs .* a lowers signal .*"),
        ({"a": 0.5, "b": 1}, 3, r"b and a differ from DMSO .* b raises signal .* a raises .*"),
        ({"a": 1, "b": 0, "c": 0, "d": 0}, 3, r"1 of the 4 conditions differs from DMSO .*"),
        ({"a": 0}, 3, r"a is not shown to differ from DMSO \(q < 0.05\)\."),
        ({"a": 1}, 1, r"The differences from DMSO cannot be tested: .* unconfirmed\. a raises .*"),
    ],
)  # fmt: skip
def test_effects_lead_where_there_are_controls(screen, shares, replicates, words):
    assert re.fullmatch(words, summary(with_effects(screen, single_doses(shares, replicates)))[1])


def test_two_treatments_are_compared_with_each_other(screen):
    results = with_effects(screen, single_doses({"a": 0.5, "b": 1}))
    a, b = results.effects.shifts.query("feature == 'signal'")["effect"]
    assert summary(results)[2] == f"Compared with a, b is higher in signal ({b - a:+.1f} SD)."


def test_a_shift_that_is_a_change_of_shares_is_said_to_be():
    cells = single_doses({"a": 0}, n_cells=300)
    state = np.arange(len(cells)) % 10 < np.where(cells["population"] == "a", 7, 3)
    cells["signal"] *= 1 + 0.3 * state
    cells.loc[cells["population"] == "a", "other"] *= 1.3
    effects = compare_to_controls(cells, controls="DMSO", labels=state.astype(int))
    changes = Changes(effects, Vocabulary())
    told = {
        row.feature: changes.evidence(row)
        for row in changes.findings.assign(phrase="").itertuples()
    }
    assert "mostly from a change in their shares" in told["signal"]
    assert "shares" not in told["other"]
    assert changes.sentence("a", 8).endswith(
        "For signal, that is mostly a change in the states' shares."
    )


def test_an_effect_is_placed_in_the_states_that_show_it(screen):
    cells = single_doses({"a": 0}, n_cells=300)
    state = np.arange(len(cells)) % 10
    cells.loc[(cells["population"] == "a") & (state < 2), "signal"] *= 2
    results = with_effects(screen, cells, labels=state.clip(max=2))
    effects = replace(results.effects, state_names=("large", "large", "small"))
    headline = summary(replace(results, effects=effects))[1]
    assert "raises signal in the cell state “large” (+" in headline


@pytest.mark.parametrize(
    ("column", "controlled", "timed", "words"),
    [
        ("Metadata_Patient_ID", False, False, "23 patients"),
        ("Cell lines", True, False, "23 cell lines"),
        ("patient", False, True, "23 samples"),
        ("population", True, False, "23 conditions"),
        ("<b>group</b>", False, False, "23 samples"),
    ],
)
def test_populations_go_by_the_users_own_word(screen, column, controlled, timed, words):
    wells = screen.well_profiles
    results = replace(
        screen,
        provenance=screen.provenance | {"inputs": {"population column": column}},
        effects=screen.effects if controlled else None,
        well_profiles=wells.assign(time=wells.index % 2 if timed else 0),
    )
    assert summary(results)[0].endswith(f"cells of {words}.")
    assert not re.search(r"\bpopulation", " ".join([*summary(results)[:-1], *methods(results)]))


def test_cells_with_no_marker_may_be_debris(screen):
    levels = screen.states.scaled_levels * 0 + 1
    levels.iloc[0] = -1
    told = answer(replace(screen, states=replace(screen.states, scaled_levels=levels)), "states")
    assert told.headline.endswith(f"debris or unstained: “{screen.states.names[0]}”.")


def test_the_marker_that_differs_most_is_first(screen):
    fits = dict(reversed(screen.model.fits.items()))
    told = answer(replace(screen, model=replace(screen.model, fits=fits)), "subpopulations")
    assert told.headline.startswith("Subpopulations: 3 in signal (")


def test_lost_cells_are_an_effect(screen):
    cells = single_doses({"toxin": 0}, n_cells=200)
    chances = np.where(cells["population"] == "toxin", 0.2, 0.8)
    cells = cells[np.random.default_rng(0).random(len(cells)) < chances]
    told = answer(with_effects(screen, cells), "effects")
    assert re.search(r"toxin has 2\d% as many cells as the controls", told.headline)


@pytest.fixture(scope="module")
def cohort():
    """Twelve donors in two batches, which differ three times as much as sick and healthy do."""
    rng = np.random.default_rng(0)
    donor = np.arange(12).repeat(200)
    sick, late = donor % 2, donor // 6
    logs = rng.normal(size=(3, len(donor))) + 0.1 * rng.normal(size=(3, 12))[:, donor]
    logs += 2 * late + np.outer([1, 0, 0], sick)
    design = {"sample": donor.astype(str), "batch": np.where(late, "late", "early")}
    design["status"] = np.where(sick, "sick", "healthy")
    return pd.DataFrame(design | dict(zip("ABC", 100 * np.exp(0.3 * logs), strict=True)))


def test_batches_that_differ_more_than_the_classes_lead_until_normalised(cohort, tmp_path):
    options = QUIET | {"population": "sample", "classes": "status"}
    raw = gpuhet.run(cohort, out=tmp_path / "raw", **options)
    assert summary(raw)[2].startswith("The batches differ more than the classes do: they explain")
    details = " ".join(line for one in tell(raw).answers for line in one.details)
    assert "The batches may hide a difference between the classes. To align the batches" in details
    assert "--control" in details
    repeated = [note for note in raw.notes if "not normalised" in note]
    assert repeated and not set(repeated) & set(tell(raw).notes)
    assert "normalised" not in " ".join(methods(raw))

    results = gpuhet.run(cohort, out=tmp_path / "out", controls="healthy", **options)
    classes, batches, effects = summary(results)[1:4]
    assert classes.startswith("The classes (healthy and sick) differ: they explain")
    assert batches.startswith("As measured, the batches differ more than the classes do: batch")
    assert re.search(r"Aligned on healthy, .* it accounts for \d% ", batches)
    assert re.match(r"sick differs from healthy .* sick is higher in A ", effects)
    assert summary(results)[0].endswith("of 12 samples.")
    assert "Each sample is a replicate" in answer(results, "effects").rule
    assert "within each 'batch'" in summary(results)[-1]
    assert not any("within each" in note for note in tell(results).notes)
    assert "Each batch was normalised" in methods(results)[0]
    before, after = (
        levels.groupby("plate").mean().diff().abs().max(axis=None)
        for levels in (results.pictures.raw_levels, results.pictures.levels)
    )
    assert before > 1 > 0.2 > after

    unsure = replace(results.subtypes.agreement, explained_p_value=0.3)
    assert "sick) are not shown to differ" in summary(with_subtypes(results, agreement=unsure))[1]


def test_three_classes_are_compared_two_by_two(tmp_path):
    donor = np.arange(18).repeat(100)
    status = np.array(["healthy", "mild", "severe"])[donor % 3]
    values = np.random.default_rng(0).normal(size=(len(donor), 2)) + (status == "severe")[:, None]
    cells = pd.DataFrame(values, columns=["A", "B"]).assign(cell_line=donor, status=status)
    results = gpuhet.run(cells, out=tmp_path, classes="status", **QUIET)
    assert summary(results)[0].endswith("of 18 cell lines.")  # the reader took them for populations
    assert re.fullmatch(
        r"Pairs that differ: \w+ against severe \(q .*\) and \w+ against severe \(q .*\)\. "
        r"Not shown to differ: healthy against mild \(q = .*\)\.",
        answer(gpuhet.open_results(results.path), "classes").details[0],
    )


def test_a_group_is_described_by_a_level_before_a_texture(results):
    names = ["a/b_radial_5", "a/b_radial_1", "a/b_nucleus_mean"]
    differences = pd.DataFrame({"group": 1, "feature": names, "effect_size": [-3, -2, 1]})
    told = answer(with_subtypes(results, n_groups=2, differences=differences), "groups")
    assert told.details[0].startswith("Group 1 (high mean a/b in the nucleus and low a/b at the")


def test_unusual_populations_are_not_counted_among_those_without_groups(screen):
    one = with_subtypes(screen, n_groups=1, p_value=0.4, unusual=("full",))
    assert "among the 22 typical conditions" in answer(one, "groups").headline


def test_a_state_of_one_population_is_said_to_be(screen):
    counts = screen.states.counts * 0
    counts[1] = 100
    counts.loc["full", [0, 1]] = 100, 0
    states = replace(screen.states, counts=counts, names=("CD3+", *screen.states.names[1:]))
    told = answer(replace(screen, states=states), "states")
    assert "“CD3+” (4%, mostly in full)" in told.headline


def test_a_pair_is_said_to_be_inverse_and_one_of_it_can_go(screen):
    first, second = summary(replace(screen, effects=None))[1:3]
    assert re.fullmatch(
        r"These markers go together: \w+ and \w+ \(R² 0.9\d, inversely\)\. Inversely means "
        r"that one is high where the other is low\.",
        first,
    )
    assert re.match(
        r"1 of the 3 markers \((other|mirror)\) is predicted by the others \(R² 0.8 ", second
    )


def test_a_panel_that_needs_every_marker_and_one_of_a_given_size(screen):
    coverage = screen.panel.coverage.assign(verdict=verdicts.KEEP, reason=verdicts.NO_STAND_IN)
    panel = replace(screen.panel, coverage=coverage, pairs=verdicts.pair_table())
    assert summary(replace(screen, effects=None, panel=panel))[1:3] == [
        "No marker can go: none of the 3 is predicted by the others (R² 0.8 or more).",
        "No one marker alone is shown to predict another (R² 0.5 or more).",
    ]
    coverage.loc["signal", ["verdict", "reason"]] = verdicts.DROP, verdicts.NO_ROOM
    sized = replace(screen, panel=panel, settings=screen.settings | {"panel_size": 2})
    assert answer(sized, "panel").headline.startswith(
        "The best panel of 2 of the 3 markers is other and mirror. It has no stand-in for signal."
    )


def test_the_cautions_name_what_is_unusual_empty_lost_and_set_aside(screen):
    fits = screen.model.fits | {"other": replace(screen.model.fits["other"], little_signal=True)}
    levels = screen.pictures.levels.copy()
    levels.loc[levels.index.get_level_values("population") == "full"] += 3
    results = replace(
        screen,
        populations=screen.populations.assign(unusual=screen.populations.index == "full"),
        pictures=replace(screen.pictures, levels=levels),
        model=replace(screen.model, fits=fits),
        lost_populations={"toxin": "empty"},
        set_aside={"Time": "a clock"},
        skipped=(("notes.csv", "not a cell table"),),
    )
    unusual, empty, lost, columns, files = (
        line for line in tell(results).cautions if "Unlike" not in line
    )
    assert unusual.startswith("1 condition is high in nearly every marker: full.")
    assert re.fullmatch(r"other is nearly empty \(95% .*\), and stands in for nothing\. .*", empty)
    assert lost.startswith("No cell could be analysed of toxin (empty).")
    assert columns.endswith("Time (a clock). --marker overrules that.")
    assert files == "1 file was not read: notes.csv (not a cell table)."


def test_quality_has_a_verdict_and_states_the_limits_that_are_applied(results):
    assert re.fullmatch(
        r"\d of the \d+ fields were left out: \d failed the checks and 1 could not be read\.",
        answer(results, "quality").headline,
    )
    assert not any("platemap.csv" in line for line in summary(results))
    sound = replace(results, fields=results.fields.assign(status="ok"))
    assert "passed the checks" in answer(sound, "quality").headline
    stated = [float(n) for n in re.findall(r"\d+(?:\.\d+)?", answer(results, "quality").rule)]
    assert stated == [
        *(faults.BLUR_RATIO, faults.BLUR_ADDED),
        *(100 * faults.SATURATED_SHARE, faults.UNUSUAL_RATIO),
        *(100 * faults.DEBRIS_SHARE, faults.UNUSUAL_RATIO),
        *(faults.PATCH_RATIO, faults.UNUSUAL_RATIO),
    ]


def test_measured_features_are_put_into_words(results):
    words = Vocabulary.of(results)
    assert words.feature("a/b_cytoplasm_mean") == "mean a/b in the cytoplasm"
    assert words.feature("nucleus_area") == "nuclear area"
    plain = results.features.index[results.features["clustered"]]
    assert not [name for name in map(words.feature, plain) if "_" in name.replace("$x_1^$", "")]


@pytest.mark.parametrize(
    ("nucleus", "cytoplasm", "told"),
    [(1.4, 0.9, "moves a/b into the nucleus"), (0.5, 1.02, "lowers the"), (2, 1.5, "raises the")],
)
def test_a_protein_moves_only_if_one_part_gains_what_the_other_loses(
    results, nucleus, cytoplasm, told
):
    # The controls have 100 in the nucleus and 400 in the cytoplasm. Means change by these factors.
    names = [
        f"a/b_{part}_{kind}" for part in ("nucleus", "cytoplasm") for kind in ("mean", "total")
    ]
    scales = pd.DataFrame({"cofactor": np.nan, "centre": 0.0, "sd": 1.0}, names)
    scores = pd.DataFrame([[nucleus, 0, cytoplasm, 0], [1, 100, 1, 400]], columns=names)
    replicates = pd.DataFrame({"role": ["", "control"]})
    effects, ratio = (
        replace(results.effects, scales=scales, summaries=scores, replicates=replicates),
        "a/b_nucleus_over_cytoplasm",
    )
    assert action(effects, Vocabulary.of(results), ratio, nucleus > cytoplasm, [0]).startswith(told)


def test_the_methods_tell_only_what_ran(results, screen):
    of_images, of_table = (" ".join(methods(run)) for run in (results, screen))
    assert "Nuclei were found in DNA" in of_images
    assert "Nuclei" not in of_table
    assert "Hill curves" in of_table
    assert " or " not in of_images + of_table.replace("all-or-none", "")
    bare = methods(replace(screen, effects=None, subtypes=None, s3=None, panel=None))
    assert not re.search("Hill|S3|consensus", " ".join(bare))
    assert citations(bare) == []
    assert any("Steininger" in paper for paper in citations(methods(screen)))


@pytest.mark.parametrize(
    "folder", ["/home/someone/My data/", "C:\\Users\\someone\\", "\\\\nas\\someone\\"]
)
def test_no_folder_is_named(results, tmp_path, folder):
    said = f"Could not read '{folder}a.tif': a/b is missing."
    fields = results.fields.assign(reason=said)
    told = replace(results, notes=(said,), fields=fields, skipped=((f"{folder}b.tif", said),))
    write_page(told, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "a.tif&#39;: a/b is missing." in page
    assert "someone" not in page
    assert results.path.parent.name not in page


def test_python_prints_the_same_answers(screen):
    assert repr(screen).splitlines()[1:] == summary(screen)[1:]


def test_a_notebook_shows_the_same_answers_with_names_as_text(results):
    shown = results._repr_html_()
    assert all(escape(line) in shown for line in summary(results))
    assert escape(AWKWARD_NAMES[0]) in shown
    assert "<script>" not in shown
