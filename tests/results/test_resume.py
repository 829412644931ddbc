import pytest
from conftest import assert_same_models

from lapfed.utils import storage as files

SETTINGS = {
    "seeds": [0, 1],
    "strategies": ["oracle", "lap", "lap-mixed", "arfl", {"name": "fednoro", "warm_up": 1}],
    "training__keep_optimizer": True,
    "training__trace": True,
    "resources__checkpoint_seconds": 0,
    "scenarios__0__corruptions__0__drift_to": 0.2,
}


@pytest.mark.parametrize("optimizer", ["adam", "adamax"])
@pytest.mark.slow
def test_a_command_that_is_stopped_again_and_again_ends_with_the_same_bits(
    run, tmp_path, monkeypatch, optimizer
):
    unbroken = run(**SETTINGS, training__optimizer=optimizer)
    write, allowance, stops = files.write_tree, 0, 0

    def full_disk(path, tree):
        nonlocal allowance
        if "stack" in tree or "status" in tree:  # a checkpoint or a finished run
            if not allowance:
                raise OSError("No space left on device")
            allowance -= 1
        write(path, tree)

    monkeypatch.setattr(files, "write_tree", full_disk)
    for stops in range(100):  # noqa: B007
        # Fewer writes than a stack makes, so that only resuming within a stack can finish one.
        allowance = 2
        try:
            resumed = run(**SETTINGS, training__optimizer=optimizer, out=tmp_path / "resumed")
            break
        except OSError:
            continue
    assert 10 < stops < 99
    assert_same_models(unbroken, resumed)
    assert resumed.sources.equals(unbroken.sources)
    assert resumed.rounds["accuracy"].equals(unbroken.rounds["accuracy"])
    assert (
        resumed.record("noisy", "lap", 1)["steps"] == unbroken.record("noisy", "lap", 1)["steps"]
    ).all()
    assert not (resumed.folder / ".unfinished").exists()
