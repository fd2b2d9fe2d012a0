"""The tiles that ``graphc tune`` has chosen for a device, in a file beside the kernel cache."""

from __future__ import annotations

import json
import warnings
from pathlib import Path

from graphc.backends.cache import cache
from graphc.backends.machine import PRODUCT_TILES, ProductTile
from graphc.backends.opencl.discovery import DeviceInfo
from graphc.errors import DeviceWarning

Tiles = tuple[tuple[str, ProductTile], ...]


def path_for(info: DeviceInfo) -> Path:
    """A new driver keeps the choice, so that it does not change results unasked."""
    name = "".join(letter if letter.isalnum() else "-" for letter in info.name[:100])
    return cache.folder / f"tuned-{name}.json"


def store(info: DeviceInfo, tiles: Tiles) -> Path:
    (path := path_for(info)).parent.mkdir(0o700, parents=True, exist_ok=True)
    (part := path.with_suffix(".part")).write_text(json.dumps(dict(tiles)))
    return part.replace(path)


def stored(info: DeviceInfo) -> Tiles:
    path, known = path_for(info), {tuple(tile): tile for tile in PRODUCT_TILES}
    try:
        chosen = dict(json.loads(path.read_text()))
        return tuple((dtype, known[tuple(tile)]) for dtype, tile in chosen.items())
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except (OSError, ValueError, TypeError, KeyError):
        message = f"graphc cannot read {path}, and uses its usual tiles; run `graphc tune` again"
        warnings.warn(message, DeviceWarning, stacklevel=1)
        return ()
