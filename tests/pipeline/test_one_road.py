"""Images and tables follow the same rules, and each analysis is done once."""

import shutil
import threading
import time

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpuhet
from gpuhet.cli import main
from gpuhet.pipeline.analyses import memory
from tests.support.panels import QUIET, small_table


@pytest.fixture
def redone(monkeypatch):
    """The analyses that are computed from now on."""
    names, answer = [], memory.KeptAnalyses.answer

    def spy(self, name, inputs, compute, what=""):
        return answer(self, name, inputs, lambda: (names.append(name), compute())[1], what)

    monkeypatch.setattr(memory.KeptAnalyses, "answer", spy)
    return names


def test_the_same_cells_as_images_and_as_a_table_get_the_same_answers(experiment, panel, tmp_path):
    shutil.rmtree(experiment.out)
    shutil.rmtree(experiment.images / "P2")
    for path in experiment.images.glob("P1/*.tif"):  # each site becomes a time point
        path.rename(path.with_name(path.name.replace("_s", "_t")))
    wells = panel.platemap.query("plate == 'P1' and channel_2 == 'A'")
    wells[["well", "population"]].set_axis(["well", "treatment"], axis=1).to_csv(
        tmp_path / "map.csv", index=False
    )
    columns = ["A_cell_mean", "B_cell_mean"]
    asked = {
        "platemap": tmp_path / "map.csv",
        "controls": wells["population"].iloc[0].upper(),
        "markers": columns,
        "subtype_features": columns,
    }
    images = experiment.run(
        pattern="{plate}/{well}_t{time}_ch{channel}.tif",
        channels={1: "DNA", 2: "A", 3: "B"},
        **asked,
    )
    cells = gpuhet.read_cells(experiment.out, ["plate", "well", "time", *columns], raw=True)
    table = gpuhet.run(cells, out=tmp_path / "table", **asked, **QUIET)

    names = [f"{name} t{time}" for name in sorted(wells["population"]) for time in (1, 2)]
    assert list(images.populations.index) == names
    assert images.populations["control"].sum() == 2
    pd.testing.assert_frame_equal(table.populations, images.populations)
    pd.testing.assert_frame_equal(table.model.profiles_table(), images.model.profiles_table())
    pd.testing.assert_frame_equal(table.s3.scores, images.s3.scores)
    pd.testing.assert_frame_equal(table.subtypes.consensus, images.subtypes.consensus)
    pd.testing.assert_frame_equal(table.states.profiles, images.states.profiles)
    tested = images.effects.shifts[images.effects.shifts["feature"].isin(columns)]
    np.testing.assert_allclose(table.effects.shifts["effect"], tested["effect"], atol=1e-5)
    assert table.panel.markers == images.panel.markers


@pytest.mark.parametrize("spelling", ["{}.csv", "{}", "C:\\data\\{}.CSV"])
def test_a_sample_sheet_describes_files(tmp_path, spelling):
    (folder := tmp_path / "in").mkdir()
    rng, rows = np.random.default_rng(0), []
    for number in range(8):
        values = rng.lognormal(number % 2, 0.5, (120, 2))
        pd.DataFrame(values, columns=["A", "B"]).to_csv(folder / f"tube{number}.csv", index=False)
        rows.append(
            [
                spelling.format(f"tube{number}"),
                ["rest", "stim"][number % 2],
                number // 2,
                number // 4,
            ]
        )
    sheet = pd.DataFrame(rows, columns=["File", "condition", "donor", "batch"])
    sheet.to_csv(folder / "samples.csv", index=False)
    results = gpuhet.run(
        folder, out=tmp_path / "out", platemap=folder / "samples.csv", controls="rest", **QUIET
    )
    assert results.populations["cells"].to_dict() == {"rest": 480, "stim": 480}
    assert results.effects.populations.loc["stim", "replicates"] == 4
    assert "donor" in results.effects.block
    cells = gpuhet.read_cells(tmp_path / "out")
    assert cells.groupby("file")["plate"].first().tolist() == ["0"] * 4 + ["1"] * 4


def test_blank_wells_can_be_named_as_the_controls(tmp_path):
    cells = small_table().assign(well=lambda t: "A0" + t.pop("population").str[-1])
    cells.drop(columns="population", errors="ignore").to_csv(tmp_path / "cells.csv", index=False)
    (tmp_path / "map.csv").write_text("well,drug\nA01,\nA02,\nA03,x\nA04,x\nA05,y\nA06,y\n")
    options = {"platemap": tmp_path / "map.csv", **QUIET}
    assert "--control blank" in gpuhet.init(tmp_path / "cells.csv", out=tmp_path, **options)
    results = gpuhet.run(tmp_path / "experiment.toml", controls="blank")
    assert results.populations["control"].to_dict() == {"blank": True, "x": False, "y": False}


def test_a_treatments_doses_are_not_pooled_unasked(tmp_path):
    cells = small_table().assign(well=lambda t: "A0" + t["population"].str[-1])
    rows = [f"A0{i + 1},{drug}" for i, drug in enumerate(["DMSO,0"] * 2 + ["x,1", "x,10"] * 2)]
    (tmp_path / "map.csv").write_text("\n".join(["well,compound,Dose (uM)", *rows]))
    results = gpuhet.run(
        cells.drop(columns="population"),
        out=tmp_path / "out",
        platemap=tmp_path / "map.csv",
        **QUIET,
    )
    assert list(results.populations.index) == ["DMSO", "x 1", "x 10"]


def test_a_table_in_memory_is_stored_and_may_be_edited(tmp_path):
    cells = small_table()
    before = cells.copy()
    first = gpuhet.run(cells, out=tmp_path, **QUIET)
    pd.testing.assert_frame_equal(cells, before)
    again = gpuhet.run(tmp_path, seed=1, **QUIET)
    pd.testing.assert_frame_equal(again.populations, first.populations)
    edited = gpuhet.run(cells.iloc[::2], out=tmp_path, **QUIET)
    assert edited.populations["cells"].sum() == len(cells) // 2
    repeated = gpuhet.run(tmp_path / "settings.toml", out=tmp_path / "copy", **QUIET)
    pd.testing.assert_frame_equal(repeated.s3.scores, edited.s3.scores)


def test_a_variant_needs_no_images_and_leaves_its_origin_alone(experiment, tmp_path, reads, redone):
    experiment.run()
    shutil.rmtree(experiment.images)
    before = (experiment.out / "store/results.h5").read_bytes()
    redone.clear()
    for n_groups in (2, 3):
        variant = gpuhet.run(experiment.out, out=tmp_path / "variant", n_groups=n_groups, **QUIET)
        assert variant.subtypes.n_groups == n_groups
    assert (reads, redone) == ([], ["subtypes"] * 2)
    assert (experiment.out / "store/results.h5").read_bytes() == before
    cells = gpuhet.read_cells(experiment.out)
    shutil.rmtree(experiment.out)
    pd.testing.assert_frame_equal(gpuhet.read_cells(tmp_path / "variant"), cells)


def test_only_what_a_setting_bears_on_is_done_again_and_it_can_be_unset(tmp_path, redone):
    of_states = ["states", "effects", "well_profiles", "panel", "pictures"]
    gpuhet.run(small_table(), out=tmp_path, **QUIET)
    for change, expected in [
        ({}, []),
        ({"panel_size": 1}, ["panel"]),
        ({"panel_size": None}, ["panel"]),
        ({"pooling": "paper"}, ["s3", "panel"]),
        ({"state_markers": "A"}, ["found_states", *of_states]),
        ({"state_names": {0: "resting"}}, of_states),
        ({"n_groups": 2}, ["subtypes"]),
    ]:
        redone.clear()
        gpuhet.run(tmp_path, **QUIET, **change)
        assert redone == expected, change
    assert main(["run", str(tmp_path), "--unset", "n-groups", "--no-report"]) == 0
    assert {"n_groups", "panel_size"}.isdisjoint(gpuhet.open_results(tmp_path).settings)


def test_populations_are_excluded_and_cells_gated(experiment, panel, reads):
    name = panel.platemap["population"].iloc[-1]
    results = experiment.run(
        exclude_populations=name.upper(), where="150 < Nucleus_Area <= 260 and site == 1"
    )
    assert not reads
    assert name not in results.populations.index
    cells, every = (gpuhet.read_cells(experiment.out, excluded=flag) for flag in (False, True))
    passes = every.eval("150 < nucleus_area <= 260 and site == 1 and population != @name")
    assert len(cells) == (passes & ~every["on_edge"]).sum() == results.populations["cells"].sum()
    assert every["excluded"].equals(~passes | every["on_edge"])
    assert len(gpuhet.read_cells(experiment.out, ["well"], raw=True)) == len(cells)


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ("__import__('os').getcwd()", "takes comparisons"),
        ("A > 1 or B > 1", "takes comparisons"),
        ("A + B > 1", "no column 'A \\+ B'"),
        ("A > 1,5", "no number"),
        ("A > B", "no number"),
        ("population == nobody", "looks for 'nobody'"),
        ("A > 1e30", "none passes the gate"),
    ],
)
def test_a_gate_is_only_ever_a_comparison(tmp_path, gate, words):
    with pytest.raises(gpuhet.InputError, match=words):
        gpuhet.run(small_table(), out=tmp_path, where=gate, **QUIET)


def test_limits_are_checked_before_any_work(tmp_path, redone):
    wide = pd.DataFrame(np.random.default_rng(0).random((4100, 201))).add_prefix("m")
    wide["population"] = np.arange(4100) % 5
    for cells, options, words in [
        (wide, {"markers": "m*"}, "201 markers"),
        (
            wide.assign(population=np.arange(4100)),
            {"markers": "m1", "analyses": "subtypes"},
            "4,100 populations",
        ),
    ]:
        with pytest.raises(gpuhet.InputError, match=words):
            gpuhet.run(cells, out=tmp_path / "out", **options, **QUIET)
    assert not redone
    assert not (tmp_path / "out").exists()


def test_a_population_that_has_no_usable_cell_is_named(experiment, panel):
    name = panel.platemap["population"].iloc[-1]
    wells = panel.fields.query("population == @name")
    for plate, well, site in wells[["plate", "well", "site"]].to_numpy():
        tifffile.imwrite(experiment.image(plate, well, site), np.full((256, 256), 100, np.uint16))
    results = experiment.run()
    assert results.lost_populations == {name: "empty"}
    assert any(name in note and "strongest response" in note for note in results.notes)
    lost = results.effects.abundances.query("population == @name and state == 'all'")
    assert lost["log2_ratio"].item() < -3


def test_a_run_with_every_field_excluded_says_so(experiment, panel, capsys):
    wells = (f"--exclude-field={well}" for well in panel.fields["well"].unique())
    assert main(experiment.arguments(*wells)) == 2
    assert "No cell is left to analyse" in capsys.readouterr().err


def test_a_reference_applies_to_a_plate_of_another_gain(tmp_path):
    cells = small_table(600).assign(plate="first")
    first = gpuhet.run(cells, out=tmp_path / "first", controls="line01", **QUIET)
    brighter = cells.assign(plate="second", **{m: 3 * cells[m] for m in "ABC"})
    options = {"out": tmp_path / "second", "controls": "line01", **QUIET}
    second = gpuhet.run(brighter, reference=first.path, **options)
    assert second.states.names == first.states.names
    np.testing.assert_allclose(second.states.profiles, first.states.profiles, atol=0.02)
    np.testing.assert_allclose(second.model.profiles("A"), first.model.profiles("A"), atol=0.02)
    shutil.rmtree(first.path)
    again = gpuhet.run(second.path, seed=1, **QUIET)
    pd.testing.assert_frame_equal(again.model.profiles("A"), second.model.profiles("A"))


def test_wells_csv_has_each_wells_design_count_means_and_states(finished):
    wells = pd.read_csv(finished.out / "wells.csv").set_index(["Metadata_Plate", "Metadata_Well"])
    cells = gpuhet.read_cells(finished.out).groupby(["plate", "well"])
    assert wells["Metadata_cells"].tolist() == cells.size().tolist()
    assert wells["Metadata_population"].tolist() == cells["population"].first().tolist()
    means = wells["Nuclei_gpuhet_A_nucleus_mean"]
    np.testing.assert_allclose(means, cells["A_nucleus_mean"].mean(), rtol=1e-5)
    shares = cells["state"].apply(lambda states: (states.dropna().astype(int) == 0).mean())
    np.testing.assert_allclose(wells["Cells_gpuhet_state_0_share"], shares)
    assert wells.columns.str.match("Metadata_|Cells_|Nuclei_|Cytoplasm_").all()


def two_plates(folder):
    """A table of six wells on each of two plates, of which the second is brighter."""
    cells = (
        small_table()
        .assign(well=lambda t: "A0" + t["population"].str[-1])
        .drop(columns="population")
    )
    brighter = cells.assign(**{marker: 2 * cells[marker] for marker in "ABC"})
    pd.concat([cells.assign(plate="P1"), brighter.assign(plate="P2")]).to_csv(
        folder / "cells.csv", index=False
    )
    return folder / "cells.csv"


def write_map(folder, **columns):
    wells = pd.DataFrame(
        {"well": [f"A0{n}" for n in range(1, 7)], "drug": list("ccxxyy")} | columns
    )
    wells.to_csv(folder / "map.csv", index=False)
    return folder / "map.csv"


def assert_counts_are_fresh(results):
    counts = gpuhet.read_cells(results.path, ["population"])["population"].value_counts()
    assert results.populations["cells"].to_dict() == counts.to_dict()


def test_nothing_stale_is_kept_when_what_a_gate_tests_changes(tmp_path):
    options = {"out": tmp_path / "out", "controls": "c", "markers": ["A", "B"], **QUIET}
    options |= {"where": "qc == ok and C > 150", "platemap": write_map(tmp_path, qc="ok")}
    gpuhet.run(two_plates(tmp_path), **options)
    write_map(tmp_path, qc=["ok"] * 5 + ["bad"], cells=5000)
    assert_counts_are_fresh(gpuhet.run(tmp_path / "cells.csv", **options))
    results = gpuhet.run(tmp_path / "out", subtype_features=["A", "C"], block="none", **QUIET)
    assert_counts_are_fresh(results)
    assert results.effects.block == ()
    passed = gpuhet.read_cells(results.path).groupby("plate").size()
    assert passed["P2"] == pytest.approx(passed["P1"], rel=0.06)  # so C was normalised first
    wells = pd.read_csv(results.path / "wells.csv")
    assert (wells["Metadata_cells_in_design"] == 5000).all()
    assert wells["Metadata_cells"].sum() == results.populations["cells"].sum()


def test_another_column_of_populations_is_analysed_afresh(tmp_path):
    cells = small_table().assign(second=np.repeat(list("abcdef"), [50, 100, 150, 150, 200, 250]))
    cells = cells.rename(columns={"population": "first"})
    cells = cells.assign(day=pd.Timestamp("2026-01-02", tz="UTC"), size=pd.cut(cells["A"], 3))
    for column in ("first", "second"):
        cells[column] = cells[column].map(dict(zip(cells[column].unique(), "abcdef", strict=True)))
        assert_counts_are_fresh(gpuhet.run(cells, out=tmp_path, population=column, **QUIET))
    assert (gpuhet.read_cells(tmp_path)["day"] == cells["day"]).all()


def test_a_references_controls_outlive_it_and_its_settings_do_not(tmp_path):
    cells = pd.read_csv(two_plates(tmp_path))
    options = {"platemap": write_map(tmp_path, drug=list("cdefgh")), **QUIET}
    first, second = (rows for _, rows in cells.groupby("plate"))
    gpuhet.run(first, out=tmp_path / "first", controls="c", markers=["A", "B"], **options)
    gpuhet.run(second, out=tmp_path / "second", reference=tmp_path / "first", **options)
    shutil.rmtree(tmp_path / "first")
    assert gpuhet.run(tmp_path / "second", **QUIET).effects.controls == ("c",)
    level = gpuhet.read_cells(tmp_path / "second")["A"].median()
    assert level == pytest.approx(first["A"].median(), rel=0.05)
    assert gpuhet.run(tmp_path / "second", reference=None, **QUIET).model.markers == ("A", "B", "C")


def test_tubes_that_a_sheet_describes_are_replicates_by_their_files(tmp_path):
    folder = gpuhet.simulate_cohort(tmp_path / "cohort", n_cells=100)
    results = gpuhet.run(
        folder / "tubes",
        out=tmp_path / "out",
        platemap=folder / "samples.csv",
        controls="resting",
        analyses=["effects"],
        report=False,
        progress=False,
    )
    assert "Each 'file' is a replicate" in repr(results)


def test_an_interrupted_run_stops_the_analyses_that_run_aside(tmp_path, monkeypatch):
    started, rounds = threading.Event(), []

    def endless(model, *, progress, **options):
        started.set()
        for _ in range(2000):
            rounds.append(progress(0.0))
            time.sleep(0.01)

    def interrupt(*args, **options):
        assert started.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr("gpuhet.pipeline.analyses.analyse.thread_count", lambda: 2)
    monkeypatch.setattr("gpuhet.analysis.s3.score.s3", endless)
    monkeypatch.setattr("gpuhet.pipeline.analyses.study.Study.totals", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gpuhet.run(small_table(), out=tmp_path, analyses=["s3"], **QUIET)
    assert len(rounds) < 2000
