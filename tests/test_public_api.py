"""The docstrings of the public names, and what inference imports."""

import doctest
import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch

import trapfold

PUBLIC_NAMES = [name for name in trapfold.__all__ if not inspect.ismodule(getattr(trapfold, name))]
FUNCTION_NAMES = [name for name in PUBLIC_NAMES if inspect.isfunction(getattr(trapfold, name))]


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"np": np, "torch": torch, "trapfold": trapfold}
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(trapfold, name), name, globs=namespace):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_documents_parameters_result_and_errors(name):
    function = getattr(trapfold, name)
    docstring = inspect.getdoc(function)
    assert all(f"{section}\n---" in docstring for section in ("Parameters", "Returns", "Raises"))
    described = {
        word.strip()
        for line in docstring.splitlines()
        if not line.startswith(" ")
        for word in line.partition(" : ")[0].split(",")
    }
    assert set(inspect.signature(function).parameters) <= described


def test_inpaint_imports_neither_training_nor_file_formats():
    code = "import sys, trapfold; trapfold.inpaint([[0.0, float('nan')]]); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    modules = set(process.stdout.split())
    assert "trapfold.tasks.inpainting.network" in modules
    assert not modules & {"trapfold.training", "rich", "soundfile", "tifffile"}
