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


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs in `tools/test --slow`, not in `tools/test`")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def lab(tmp_path, capfdbinary, monkeypatch):
    """A scratch folder in which the commands run."""
    from lab import Lab

    monkeypatch.chdir(tmp_path)
    return Lab(tmp_path, capfdbinary)
