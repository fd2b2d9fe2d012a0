import dataclasses
import re

import graphc
from graphc.backends.ir.kernel.printer import kernel_text
from graphc.backends.lower import launches
from graphc.backends.schedule import tiling


def plain(text):
    """Leave out the indentation, and the numbers of LLVM's registers."""
    return re.sub(r"(?m)^ +|(?<=%r)\d+", "", text)


def test_the_manual_shows_what_each_level_prints(device, monkeypatch, capsys, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "architecture.md").read_text()
    limits = dataclasses.replace(device.limits, units=2, register_bytes=32, line_bytes=64)
    monkeypatch.setattr(device, "limits", limits)

    def showing_the_plain_nest(signature, schedule):
        print(kernel_text(tiling.unscheduled(signature)))
        return tiling.kernel_for(signature, schedule)

    monkeypatch.setattr(launches, "kernel_for", showing_the_plain_nest)
    with graphc.change_flags({"mode": "OPENCL", "opencl.schedule": "cpu"}):
        exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
    printed = plain(capsys.readouterr().out)
    excerpts = re.findall(r"(?s)```text\n(.*?)```", page)
    assert len(excerpts) >= 5
    for excerpt in excerpts:
        parts = plain(excerpt).split("...\n")
        assert re.search("(?s)" + ".*".join(map(re.escape, parts)), printed), excerpt
