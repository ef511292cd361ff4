"""The real studies get their known answers, at default settings."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans

import gpuhet

RATIO = "FKHR_nucleus_over_cytoplasm"


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    def run(source, **options):
        out = tmp_path_factory.mktemp("study")
        return gpuhet.run(data / source, out=out, progress=False, **options)

    return run


@pytest.fixture(scope="module")
def bbbc013(study, data):
    return study(
        "bbbc013/images",
        platemap=data / "bbbc013/platemap.csv",
        pattern="Channel{channel}-*-{row}-{column}.tif",
        channels={1: "FKHR", 2: "DNA"},
        controls="negative",
        positives="positive",
    )


def assert_known_curves(results):
    curves = results.effects.curves.query("feature == @RATIO").set_index("series")
    assert curves["ec50"].to_dict() == pytest.approx({"wortmannin": 10, "LY294002": 4.5}, rel=0.15)
    assert curves["unit"].to_dict() == {"wortmannin": "nM", "LY294002": "uM"}
    assert (curves["response"] == "graded").all()
    assert (curves["plateau"] > curves["baseline"]).all()


def test_both_drugs_move_fkhr_into_the_nucleus_gradually(bbbc013):
    assert_known_curves(bbbc013)
    assert bbbc013.effects.z_prime[RATIO] >= 0.7
    assert "move FKHR into the nucleus" in repr(bbbc013)
    assert (bbbc013.path / "report.html").stat().st_size < 15e6


def test_bbbc013s_z_prime_follows_from_its_cells(bbbc013):
    cells = gpuhet.read_cells(bbbc013.path)
    ratios = np.log(cells["FKHR_nucleus_mean"] / cells["FKHR_cytoplasm_mean"])
    wells = ratios.groupby([cells["role"], cells["well"]]).median()
    negative, positive = wells["negative"], wells["positive"]
    assert 1 - 3 * (negative.std() + positive.std()) / (positive.mean() - negative.mean()) >= 0.7


def test_bbbc013s_curves_need_no_controls(bbbc013, tmp_path):
    unset = {"controls": None, "positives": None}
    assert_known_curves(gpuhet.run(bbbc013.path, out=tmp_path, progress=False, **unset))


def test_low_doses_group_with_the_negative_control_and_high_doses_with_the_positive(bbbc013):
    groups = bbbc013.subtypes.groups
    assert groups["negative"] != groups["positive"]
    assert (groups[["wortmannin_0.98nM", "LY294002_0.31uM"]] == groups["negative"]).all()
    assert (groups[["wortmannin_250nM", "LY294002_80uM"]] == groups["positive"]).all()


def test_bbbc013s_lowest_doses_show_nothing_that_rests_on_few_cells(bbbc013):
    shifts = bbbc013.effects.shifts.query("q_value < 0.05")
    assert shifts["cells"].min() >= 30 and shifts["agreeing"].min() >= 2
    assert bbbc013.effects.findings.query("rank == 1")["feature"].head(8).eq(RATIO).all()


def test_the_halves_of_bbbc013s_untreated_wells_are_alike_or_cannot_be_told(bbbc013):
    features = list(bbbc013.effects.sample_means.features)
    cells = gpuhet.read_cells(bbbc013.path).query("population == 'negative'")
    half = np.where(cells["well"].astype(str) < "E", "upper", "lower")
    halves = cells[["well", *features]].assign(half=half)
    effects = gpuhet.compare_to_controls(halves, features=features, controls="upper")
    assert effects.findings.empty or "cannot tell the effects of 'lower'" in repr(effects)


def test_the_columns_names_change_no_number(data, tmp_path):
    cells = pd.read_parquet(data / "tables/bodenmiller2012_bcrxl_cytof.parquet").iloc[::3]
    others = cells.columns.drop("condition")
    namings = {"same": others, "upper": others.str.upper()}
    namings["other"] = [f"thing {chr(ord('z') - i)}" for i in range(len(others))]
    answers = []
    for name, names in namings.items():
        table = cells.rename(columns=dict(zip(others, names, strict=True)))
        options = {"population": "condition", "controls": "Reference", "report": False}
        results = gpuhet.run(
            table, out=tmp_path / name, analyses=["states", "effects"], progress=False, **options
        )
        effects = results.effects
        tables = effects.shifts, effects.abundances, effects.findings, results.states.levels
        answers.append(np.concatenate([t.select_dtypes("number").values.ravel() for t in tables]))
    np.testing.assert_allclose(answers[1], answers[0], rtol=1e-6)
    np.testing.assert_allclose(answers[2], answers[0], rtol=1e-6)


def test_each_cell_line_is_answered_apart(study):
    options = {"analyses": "effects", "report": False}
    results = study("studies/rpe1_two_lines.parquet", controls=["NT", "SCR"], **options)
    shifts = results.effects.shifts.query("feature == 'integrated_int_DAPI_norm' and effect > 0.5")
    assert {*shifts.query("q_value < 0.05")["population"]} == {
        "CCNA2 / RPE-1_WT",
        "CCNA2 / RPE-1_P53KO",
    }


def test_cdk4s_loss_of_s_phase_is_among_the_first_findings(study):
    options = {"controls": "NT", "analyses": ["states", "effects"], "report": False}
    findings = study("studies/rpe1_three_plates.parquet", **options).effects.findings
    first = findings.query("population == 'CDK4' and rank <= 3 and feature.str.contains('EdU')")
    assert first[["control_share", "share"]].iloc[0].tolist() == pytest.approx(
        [0.21, 0.08], abs=0.06
    )


def test_overexpressed_kinases_raise_their_substrates_at_each_time(study):
    options = {"controls": "FLAG", "analyses": "effects", "report": False}
    effects = study("studies/lun2017_cytof.parquet", **options).effects
    first = effects.findings.query("rank == 1").join(effects.populations, "population", rsuffix="_")
    of_one = first.query("treatment == 'MAP2K6'")
    assert of_one["context"].nunique() == 5 and (of_one["feature"] == "pMKK3andMKK6").all()


def test_responders_differ_from_the_other_patients_within_the_batches(study):
    options = {"controls": "HD", "analyses": "effects", "report": False}
    effects = study("tables/krieg2018_two_batches_cytof.parquet", **options).effects
    best = effects.contrast("R", "NR").sort_values("p_value").iloc[0]
    assert best["feature"] == "PDL1" and best["effect"] > 0 and best["q_value"] < 0.01


def test_stimulation_raises_ps6_in_b_cells_most_of_all(study):
    results = study(
        "tables/bodenmiller2012_bcrxl_cytof.parquet", population="condition", controls="Reference"
    )
    shifts, levels = results.effects.shifts, results.states.levels
    largest = shifts.loc[shifts["effect"].idxmax()]
    assert (largest["feature"], results.effects.block) == ("pS6", ("patient",))
    assert largest["q_value"] < 0.001
    assert "CD20+" in results.states.names[int(largest["state"])]
    first = results.effects.findings.iloc[0]
    assert (first["feature"], first["state"], largest["agreeing"]) == ("pS6", largest["state"], 8)
    assert "CD20" not in set(results.effects.findings["feature"][:3])  # only its background falls
    assert not any("CD20" in also for also in results.effects.findings["also"])
    assert "raises pErk there" in str(results) and "shows in all 8 patients" in str(results)
    for kind in [
        "CD20 > 10 and CD3 < 5",  # B cells
        "CD3 > 10 and CD4 > 10",  # CD4 T cells
        "CD3 > 10 and CD4 < 5",  # other T cells
        "CD7 > 10 and CD3 < 5",  # NK cells
        "CD33 > 3 and `HLA-DR` > 10 and CD20 < 5",  # monocytes
    ]:
        assert len(levels.query(kind)), kind


def test_four_leukaemia_samples_are_unusual_and_cd3_stands_in_for_nothing(study):
    results = study("tables/ball_good2018_cytof.parquet")
    unusual = results.populations.query("unusual").index
    assert list(unusual) == ["UPN10", "UPN22", "UPN35", "UPN45"]
    assert results.model.fits["CD3"].little_signal
    coverage = results.panel.coverage
    dropped = coverage.query("verdict == 'drop'")
    assert "CD3" not in set(coverage["stand_in"])
    assert len(dropped) < len(coverage) / 4
    assert (dropped["r2"] >= 0.8).all()
    assert "CD19" in results.panel.markers
    assert sorted([*results.panel.markers, *dropped.index]) == sorted(results.model.markers)


def explained(cells, markers, by):
    """PERMANOVA of the samples' profiles over k-means clusters, with none of gpuhet's code."""
    cells = cells[cells.groupby("sample")["sample"].transform("size") > 200]
    points = np.arcsinh(cells[markers].to_numpy() / 5)
    clusters = KMeans(20, n_init=1, random_state=0).fit_predict(points)
    profiles = pd.crosstab(cells["sample"], clusters, normalize="index")
    squares = squareform(pdist(profiles, "jensenshannon")) ** 2

    def share(labels):
        alike = labels[:, None] == labels
        return 1 - (squares * alike / alike.sum(1)).sum() / (squares.sum() / len(labels))

    rng, answers = np.random.default_rng(0), []
    for column in by:
        labels = cells.groupby("sample")[column].first().to_numpy()
        chance = [share(rng.permutation(labels)) for _ in range(999)]
        answers.append((share(labels), (1 + np.sum(chance >= share(labels))) / 1000))
    return answers


def test_batches_differ_more_than_clinical_groups_until_they_are_normalised(study, data):
    source = "tables/krieg2018_two_batches_cytof.parquet"
    # One marker keeps S3, which is not in question, quick. The groups use them all.
    markers = list(pd.read_parquet(data / source).select_dtypes("number"))
    asked = {
        "population": "sample",
        "classes": "group",
        "markers": "CD3",
        "subtype_features": markers,
    }
    before = study(source, **asked).subtypes
    assert before.plate_agreement.explained > before.agreement.explained
    after = study(source, **asked, controls="HD")
    assert after.subtypes.plate_agreement.explained <= 0.4
    assert after.subtypes.agreement.explained_p_value < 0.01
    batch, group = explained(gpuhet.read_cells(after.path), markers, ["batch", "group"])
    assert batch[0] <= 0.4
    assert group[1] < 0.01


def test_mek_and_raf_go_together(study):
    results = study("tables/sachs2005_flow.csv.gz")
    assert set(results.panel.pairs.iloc[0][["source", "target"]]) == {"mek", "raf"}
    verdicts = pd.read_csv(results.path / "panel.csv", index_col="marker")["verdict"]
    assert list(verdicts.index[verdicts == "keep"]) == results.panel.markers
    assert sorted(verdicts[["mek", "raf"]]) == ["keep", "keep"]  # a quarter of either would be lost
