import dataclasses
import json

import numpy as np
import pytest

import graphc
from graphc.backends.ir.dtypes import FLOAT32
from graphc.backends.machine import PRODUCT_TILES, Tuning
from graphc.backends.opencl import tuned
from graphc.backends.opencl.device import OpenCLDevice
from graphc.backends.schedule.gpu_tiles import fits
from graphc.cli import main


@pytest.fixture
def folder(tmp_path):
    with graphc.change_flags(cache_dir=tmp_path):
        yield tmp_path


def reopened(device):
    return OpenCLDevice(device.info, device.queue, shares_memory=False)


def test_the_fastest_choices_are_stored_for_later_runs(device, folder, monkeypatch, capsys):
    limits = dataclasses.replace(device.limits, units=1, fp64=False, group_limit=64)
    monkeypatch.setattr(device, "limits", limits)
    with graphc.change_flags({"opencl.schedule": "gpu"}):
        main(["tune"])
    timed = dict(
        x.strip().split(": ") for x in capsys.readouterr().out.splitlines() if "ms" in x[-2:]
    )
    main(["cache", "clear"])
    tuning = reopened(device).limits.tuning
    for name in ("float32", "map_group", "row_group", "tile_rows"):
        times = {
            x: float(ms[:-3].replace(",", "")) for x, ms in timed.items() if x.startswith(name)
        }
        assert len(times) > 1 and times[f"{name}, {getattr(tuning, name)}"] == min(times.values())


@pytest.mark.parametrize("gpu", ["large"], indirect=True)
@pytest.mark.parametrize("tile", PRODUCT_TILES, ids=str)
def test_a_stored_tile_is_used(tile, gpu, monkeypatch, rng):
    limits = dataclasses.replace(gpu.limits, units=1, tuning=Tuning(tile))
    monkeypatch.setattr(gpu, "limits", limits)
    x, value = graphc.tensor.fmatrix(), rng.integers(-4, 4, (131, 37)).astype("float32")
    f = graphc.function([x], x @ x.T)
    np.testing.assert_array_equal(f(value), value @ value.T)
    (launch,) = f.launches()
    if fits(tile, FLOAT32, limits):
        assert (launch.groups, launch.group_size) == ((130 // tile.width + 1) ** 2, tile.side**2)


@pytest.mark.parametrize("text", ["{", "3", json.dumps({"float32": [3, 5, 7]})])
def test_a_damaged_choice_is_reported_and_not_used(text, device, folder):
    tuned.path_for(device.info).write_text(text)
    with pytest.warns(graphc.errors.DeviceWarning, match="run `graphc tune` again"):
        assert reopened(device).limits.tuning == Tuning()


def test_the_cpu_schedule_has_nothing_to_tune(folder):
    with (
        graphc.change_flags({"opencl.schedule": "cpu"}),
        pytest.raises(SystemExit, match="nothing"),
    ):
        main(["tune"])
    assert not list(folder.glob("tuned*"))
