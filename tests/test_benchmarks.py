"""The benchmarks' entry point, and the tables that are generated from their results."""

import importlib
import json
import pkgutil

import pytest
import skimage.data
import skimage.io
from typer.testing import CliRunner

import benchmarks
from benchmarks.__main__ import app
from benchmarks.harness import discovery, documents, results

MODULE_NAMES = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]


@pytest.fixture
def run_inpainting(tmp_path):
    (directory := tmp_path / "images" / "tiny").mkdir(parents=True)
    skimage.io.imsave(directory / "camera.png", skimage.data.camera()[100:148, 200:248])
    arguments = ["run", "quality/inpainting", "--data", str(tmp_path), "--output", str(tmp_path)]
    return lambda *options: CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_imports_without_optional_peers(module_name):
    importlib.import_module(module_name)


def test_list_names_benchmarks_and_tables():
    output = CliRunner().invoke(app, ["list"]).output
    assert "quality/sensing" in output
    assert "noisy_measurements" in output


def test_run_stores_and_prints_table(run_inpainting, tmp_path):
    result = run_inpainting("--parameter", 'patterns_by_set={"tiny": ["pixels:30"]}')
    (row,) = json.loads((tmp_path / "quality" / "inpainting.json").read_text())["masks"]["rows"]
    assert 25 < row["trapfold"] < 60
    assert f"| tiny | `pixels:30` | {row['trapfold']:.2f} |" in result.output


@pytest.mark.parametrize(
    "options", [("--table", "absent"), ("--parameter", "absent=1"), ("--parameter", "absent")]
)
def test_run_rejects_unknown_option_value(run_inpainting, options):
    result = run_inpainting(*options)
    assert result.exit_code == 2
    assert "absent" in result.output


def test_storing_one_table_keeps_others_and_drops_removed_ones(tmp_path):
    path = tmp_path / "result.json"
    path.write_text(json.dumps({"removed": 0, "second": 2}))
    results.store_record(path, "first", 1, ["first", "second"])
    assert list(results.read_records(path).items()) == [("first", 1), ("second", 2)]


def test_stored_tables_have_a_benchmark_function():
    table_names = {name: each.table_names for name, each in discovery.find_benchmarks().items()}
    orphans = [
        (path.name, table_name)
        for path in results.RESULTS_DIRECTORY.glob("*/*.json")
        for table_name in results.read_records(path)
        if table_name not in table_names.get(f"{path.parent.name}/{path.stem}", ())
    ]
    assert orphans == []


def test_manual_matches_result_files():
    assert list(documents.find_outdated_pages()) == [], "run `python -m benchmarks docs`"
