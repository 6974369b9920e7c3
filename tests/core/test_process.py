"""What importing TensorFlow and Keras prints."""

import builtins
import logging
import os

import pytest

from tfseq.core.process import prepare_libraries


@pytest.mark.parametrize("level, is_quiet", [(None, True), ("3", True), ("2", True), ("0", False)])
def test_the_import_is_quiet_unless_warnings_are_wanted(level, is_quiet, monkeypatch, capfd):
    import keras

    def greeting_import(name, *arguments, **options):
        if name == "keras":
            os.write(2, b"oneDNN is on\n")
            return keras
        return real_import(name, *arguments, **options)

    real_import = builtins.__import__
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    if level:
        monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", level)
    for name in ("tensorflow", "absl"):
        logger = logging.getLogger(name)
        monkeypatch.setattr(logger, "level", logger.level)  # This restores it afterwards.
    monkeypatch.setattr(builtins, "__import__", greeting_import)
    prepare_libraries.__wrapped__()
    assert ("oneDNN is on" not in capfd.readouterr().err) == is_quiet
