import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
import tensorflow as tf

# Commands run inside the test process, so its devices must allow for several replicas.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
tf.config.set_visible_devices([], "GPU")
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.zeros([])

# Tracing makes so many objects that the default of 700 spends seconds on collecting them.
gc.set_threshold(50_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs in `tools/test --slow`, not in `tools/test`")
    config.addinivalue_line("markers", "grappler: runs with TensorFlow's graph optimizer on")
    config.addinivalue_line("markers", "gates: a quick test whose training charts the gates")


@pytest.fixture(autouse=True)
def grappler(request):
    """Turns the graph optimizer off, unless the test is marked. Returns whether it is on.

    It takes a third of the time of an export, and a tiny graph never earns that back. It is on
    for the stored runs, whose numbers were recorded with it, and in every process that a test
    starts, among them the one that serves exports.
    """
    is_marked = request.node.get_closest_marker("grappler") is not None
    enabled = is_marked or request.path.parent.name == "released"
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not enabled})
    return enabled


@pytest.fixture(autouse=True)
def gate_charts(request, monkeypatch):
    """Spares a quick test, unless it is marked, the tracing of the pass that charts the gates."""
    node = request.node
    if not node.get_closest_marker("slow") and not node.get_closest_marker("gates"):
        monkeypatch.setattr("tfseq.training.inspection.gated_layers", lambda network: [])


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def lab(tmp_path, capfdbinary, monkeypatch):
    """A scratch folder in which the commands run."""
    from lab import Lab

    monkeypatch.chdir(tmp_path)
    return Lab(tmp_path, capfdbinary)


@pytest.fixture
def shared(lab, grappler, tmp_path_factory, capfdbinary):
    """Copies runs and exports, which are made once per session, into the lab."""
    from shared_runs import SharedRuns

    session_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a folder inside the session's.
        session_folder = session_folder.parent
    store = session_folder / f"shared_runs_grappler_{grappler}"  # It changes the last bits.
    store.mkdir(exist_ok=True)
    return SharedRuns(store, lab, capfdbinary)
