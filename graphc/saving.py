"""``save`` and ``load``: graphs, functions and values in a zip of JSON and ``.npy`` files.

The format is described in ``docs/saving.md``. Loading calls only graphc's own constructors.
"""

from __future__ import annotations

import collections
import json
import math
import os
import zipfile
from typing import Any

import numpy as np

from graphc.bfloat import bfloat16
from graphc.control import OrderedUpdates
from graphc.errors import ArchiveError, DeviceError
from graphc.files import replacing
from graphc.graph import Apply, nesting, stable
from graphc.scalar.dtypes import kind_of
from graphc.tensor.indexing.slicing import Slice

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_MANIFEST_BYTES = 1 << 28
_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "slice": Slice._make,
}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "ordered": collections.OrderedDict,
    "updates": OrderedUpdates,
}
_KINDS = {list: "list", tuple: "tuple", set: "set", frozenset: "frozenset", Slice: "slice"}
_KINDS |= {kind: name for name, kind in _MAPPINGS.items()}
_RUNS_CODE = ("KernelOp", "FromFunctionOp", "PdbBreakpoint")


class _Encoder:
    """Each object gets a number when it is first met. Records come in an order that can be replayed."""

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.arrays: list[np.ndarray] = []
        self.seen: dict[int, tuple[Any, Any]] = {}

    def record(self, value: Any, entry: dict[str, Any]) -> Any:
        self.records.append(entry)
        self.seen[id(value)] = value, {"ref": len(self.records) - 1}
        return self.seen[id(value)][1]

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if id(value) in self.seen:
            return self.seen[id(value)][1]
        if kind in (float, complex):
            return {kind.__name__: repr(value)}
        if isinstance(value, (np.ndarray, np.generic)) and kind_of(value.dtype) in "biufc":
            if isinstance(value, np.ndarray) and kind not in (np.ndarray, np.memmap):
                raise TypeError(
                    f"graphc.save would keep only the numbers of a {kind.__name__}; store its parts "
                    "as plain arrays, such as a masked array's data and mask, or use pickle"
                )
            self.arrays.append(np.asarray(value))
            return self.record(
                value, {"array": len(self.arrays) - 1, "scalar": isinstance(value, np.generic)}
            )
        if kind in _KINDS:
            items = (
                [part for pair in value.items() for part in pair]
                if isinstance(value, dict)
                else value
            )
            return {_KINDS[kind]: [self.encode(item) for item in items]}
        if nesting.is_record(value):
            parameters = self.encode(nesting.record_parameters(value))
            return self.record(value, {"rebuild": "Record", "with": parameters})
        is_ours = (
            isinstance(value, (stable.Rebuilt, stable.Refilled)) and kind.__name__ not in _RUNS_CODE
        )
        maker, arguments, *state = value.__reduce_ex__(5) if is_ours else (None, [])
        if maker is stable.rebuild:
            return self.record(value, {"rebuild": arguments[0], "with": self.encode(arguments[1])})
        if maker is not stable.blank:
            raise TypeError(
                f"graphc.save cannot store {value!r}, as loading it would run code; use pickle"
            )
        reference = self.record(value, {"blank": arguments[0]})
        self.records.append({"fill": reference, "with": self.encode(state[0] or {})})
        return reference


def save(path: str | os.PathLike[str], obj: Any) -> None:
    """Store variables, functions and arrays, or lists, tuples, dicts and dataclasses of them.

    The file appears whole. One that it replaces passes on its permissions, and a link is followed.
    """
    encoder = _Encoder()
    manifest = {
        "format": "graphc",
        "version": FORMAT_VERSION,
        "root": encoder.encode(obj),
        "records": encoder.records,
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.made: list[Any] = []
        self.read: set[int] = set()

    def array(self, number: int) -> np.ndarray:
        """Check the header first, as it could ask for any amount of memory."""
        if number in self.read:
            raise ValueError("an array is stored once")
        self.read.add(number)
        with self.archive.open(entry := self.archive.getinfo(f"{number:d}.npy")) as member:
            version = np.lib.format.read_magic(member)
            read_header = (
                np.lib.format.read_array_header_1_0
                if version == (1, 0)
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(member)
            is_bfloat16 = dtype == "V2"  # as NumPy's format has no name for it
            if dtype.kind not in "biufc" and not is_bfloat16:
                raise ValueError(f"an array of dtype {dtype} holds no numbers")
            if member.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
                raise ValueError(f"an array of shape {shape} does not match its file's size")
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
            return array.view(bfloat16()) if is_bfloat16 else array

    def decode(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "ref":
            return self.made[content]
        if kind in ("float", "complex"):
            return float(content) if kind == "float" else complex(content)
        items = [self.decode(item) for item in content]
        return (
            _MAPPINGS[kind](zip(items[::2], items[1::2]))
            if kind in _MAPPINGS
            else _COLLECTIONS[kind](items)
        )

    def replay(self, record: dict[str, Any]) -> Any:
        if "array" in record:
            array = self.array(record["array"])
            return array[()] if record["scalar"] else array
        if record.get("rebuild") in _RUNS_CODE:
            raise ValueError(f"{record['rebuild']} would run code")
        if "rebuild" in record:
            return stable.rebuild(record["rebuild"], self.decode(record["with"]))
        if "blank" in record:
            return stable.blank(record["blank"])
        target, state = self.decode(record["fill"]), self.decode(record["with"])
        if not isinstance(target, stable.Refilled):
            raise ValueError("only a blank object can be filled")
        if isinstance(target, Apply):
            target.__setstate__(state)
        else:
            vars(target).update(state)
        return None


def load(path: str | os.PathLike[str], max_bytes: int = 1 << 34) -> Any:
    """Open what ``save`` wrote, or raise ``ArchiveError``. Functions compile for the current device.

    An archive whose contents come to more than ``max_bytes`` (16 GiB) is refused unread.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                total = sum(member.file_size for member in archive.infolist())
                if total > max_bytes or archive.getinfo(_MANIFEST).file_size > _MANIFEST_BYTES:
                    raise ArchiveError(
                        f"{path} holds {total:,} bytes, past max_bytes={max_bytes:,} or the manifest's limit"
                    )
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != "graphc" or manifest["version"] != FORMAT_VERSION:
                    raise ArchiveError(
                        f"{path} has format version {manifest['version']}; "
                        f"this graphc reads up to {FORMAT_VERSION}, so upgrade it"
                    )
                decoder = _Decoder(archive)
                for record in manifest["records"]:
                    decoder.made.append(decoder.replay(record))
                return decoder.decode(manifest["root"])
        except (ArchiveError, DeviceError, MemoryError):
            raise
        except Exception as error:
            raise ArchiveError(f"{path} is damaged, or is no graphc archive: {error!r}") from error
