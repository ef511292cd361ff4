import pytest

import gpuhet
from tests.support.panels import TINY, Experiment


@pytest.fixture(scope="session")
def panel(tmp_path_factory):
    return gpuhet.simulate_panel(tmp_path_factory.mktemp("tiny") / "images", TINY)


@pytest.fixture(scope="session")
def finished(panel):
    """The tiny experiment after one undisturbed run. Tests leave it as it is."""
    experiment = Experiment(panel.folder.parent)
    experiment.run()
    return experiment


@pytest.fixture
def experiment(finished, tmp_path):
    """A copy of the finished experiment, to change."""
    return finished.copy(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """The plate, well and site of each field that is read from now on."""
    from gpuhet.pipeline.images import stages

    seen, read_field = [], stages.read_field

    def spy(root, field, channels):
        seen.append(field.key[:3])
        return read_field(root, field, channels)

    monkeypatch.setattr(stages, "read_field", spy)
    return seen
