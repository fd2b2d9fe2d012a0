"""The choices that ``graphc tune`` has made for a device, in a file beside the kernel cache."""

from __future__ import annotations

import json
import warnings
from pathlib import Path

from graphc.backends.cache import cache
from graphc.backends.machine import CHOICES, Tuning
from graphc.backends.opencl.discovery import DeviceInfo
from graphc.errors import DeviceWarning


def path_for(info: DeviceInfo) -> Path:
    """A new driver keeps the choice, so that it does not change results unasked."""
    name = "".join(letter if letter.isalnum() else "-" for letter in info.name[:100])
    return cache.folder / f"tuned-{name}.json"


def store(info: DeviceInfo, tuning: Tuning) -> Path:
    (path := path_for(info)).parent.mkdir(0o700, parents=True, exist_ok=True)
    (part := path.with_suffix(".part")).write_text(json.dumps(tuning._asdict()))
    return part.replace(path)


def stored(info: DeviceInfo) -> Tuning:
    path = path_for(info)
    known = {name: {json.dumps(x): x for x in values} for name, values in CHOICES.items()}
    try:
        chosen = dict(json.loads(path.read_text())).items()
        return Tuning()._replace(**{name: known[name][json.dumps(x)] for name, x in chosen})  # type: ignore[arg-type]
    except (FileNotFoundError, NotADirectoryError):
        return Tuning()
    except (OSError, ValueError, TypeError, KeyError):
        message = f"graphc cannot read {path}, and makes its usual choices; run `graphc tune` again"
        warnings.warn(message, DeviceWarning, stacklevel=1)
        return Tuning()
