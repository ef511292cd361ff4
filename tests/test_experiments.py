"""Whole simulated experiments, from their images to their answers."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gpuhet
from gpuhet.simulation.presets import S3_STUDY


def assert_relations(result, truth):
    """Related markers stand out from all the others."""
    related = truth.related.loc[list(result.markers), list(result.markers)].to_numpy()
    assert result.scores.to_numpy()[related].min() > 0.75
    assert result.scores.to_numpy()[~related].max() < 0.35


def test_the_demo_recovers_what_was_planted(tmp_path):
    results = gpuhet.demo(tmp_path / "demo", progress=False)
    truth = gpuhet.simulate_panel(tmp_path / "again").truth
    assert_relations(results.s3, truth)
    assert adjusted_rand_score(truth.groups, results.subtypes.groups) == 1
    assert (results.fields["status"] == "ok").all()
    assert (results.path / "report.html").is_file()


def test_the_s3_papers_experiment(tmp_path):
    panel = gpuhet.simulate_panel(tmp_path / "images", S3_STUDY)
    results = gpuhet.run(panel.folder, out=tmp_path / "out", progress=False, **panel.keywords)
    fields = results.fields.merge(panel.fields, on=["plate", "well", "site"])
    assert ((fields["status"] == "excluded") == fields["blurred"]).all()
    assert fields["reason"][fields["blurred"]].str.startswith("blur").all()
    assert_relations(results.s3, panel.truth)
    assert results.s3.control_scores.shape == (4, 4)
    assert results.s3.control_scores.min(axis=None) >= 0.9
    left = np.log(results.gains.gains * panel.truth.gains)
    assert (left - left.mean()).abs().max(axis=None) < 0.15
    for marker, planted in panel.truth.profiles.items():
        # A planted state may be told apart into several, which a transfer matrix adds up again.
        found = results.model.profiles(marker)
        merged = found.to_numpy() @ gpuhet.solve_transfer(found, planted).matrix
        assert np.abs(merged - planted).mean(axis=None) < 0.03
