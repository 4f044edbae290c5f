"""The benchmarks' command and their harness. Nothing here is timed."""

import inspect
from functools import partial
from itertools import count

import pytest

from benchmarks import cases, harness
from benchmarks.__main__ import main, plan
from benchmarks.settings import Settings
from tests.helpers import REPO


def test_every_module_of_a_case_is_listed(capsys):
    main([])
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    modules = [path.stem for path in REPO.glob("benchmarks/cases/[!_]*.py")]
    assert sorted(listed) == sorted(
        ["all", "published", *(name.replace("_", "-") for name in modules)]
    )


@pytest.mark.parametrize("name", cases.CASES)
def test_a_case_is_a_function_of_the_settings(name):
    try:
        run = cases.load(name)
    except ModuleNotFoundError as error:
        if error.name not in ("pandas", "pyarrow", "resource"):
            raise
        pytest.skip(f"needs {error.name}")
    assert list(inspect.signature(run).parameters) == ["settings"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["recipes"], "the case recipes needs --photos"),
        (["peers"], "the case peers needs --photos or --digits"),
        (["padding", "first-batch"], "the case first-batch needs --other"),
        (["all", "--photos", __file__], "the case own-code needs --digits"),
        (["first-batch", "--other", str(REPO / "docs")], "holds no package `dataloader`"),
        (["recipe"], "there is no case recipe"),
    ],
)
def test_what_is_missing_is_named_before_anything_runs(words, message, capsys):
    with pytest.raises(SystemExit):
        main(words)
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out


def test_all_takes_fewer_turns_unless_they_are_given():
    assert plan(["all"], Settings())["recipes"].turns == 3
    assert plan(["all"], Settings(turns=5))["recipes"].turns == 5


def counting(names):
    """Each contender gives the number of calls before its own."""
    return dict.fromkeys(names, partial(next, count()))


def test_turns_alternate():
    found = harness.take_turns(counting("abc"), 3)
    assert found["a"].values == [0, 5, 6]
    assert found["b"].values == [1, 4, 7]
    assert found["c"].values == [2, 3, 8]
    assert found["a"].median == 5
    assert found["a"].range("d") == "0 to 6"


def test_rotated_turns_give_each_contender_each_place():
    found = harness.take_turns(counting("abc"), 3, order=harness.rotated)
    assert all(sorted(call % 3 for call in each.values) == [0, 1, 2] for each in found.values())


def test_turns_that_warm_up_do_not_count():
    assert harness.take_turns(counting("a"), 2, warm_up=3)["a"].values == [3, 4]


def test_only_the_two_fastest_settings_of_a_loader_go_on():
    measured = []

    def measure(loader, setting):
        measured.append(setting["rate"])
        return setting["rate"]

    settings = {"ours": [{"rate": 1}], "theirs": [{"rate": 3}, {"rate": 2}, {"rate": 4}]}
    best = harness.best_settings(measure, settings, 2)
    assert measured == [1, 3, 2, 4, 4, 3, 1]
    assert best["theirs"].setting == {"rate": 4}


def test_another_checkout_gives_the_library_but_not_the_benchmarks(tmp_path):
    for package in ("dataloader", "benchmarks"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("__version__ = 'other'\n")
    version = "__import__('dataloader').__version__"
    assert harness.in_own_process(eval, version, {}, checkout=tmp_path) == "other"
