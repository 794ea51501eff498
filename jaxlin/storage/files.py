"""One safetensors file a fit: its arrays, and its structure as JSON in the metadata."""

import json
import os
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxlin._jax.tracing import is_traced
from jaxlin.host.result import Fit
from jaxlin.storage.encoding import Encoder, decoded
from jaxlin.storage.migrations import MIGRATIONS, has_wrong_dtype

FORMAT_VERSION = 3
MOST_HEADER_BYTES = 100_000_000
"""safetensors reads no more."""


def _checksum(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    total = zlib.crc32(metadata.get("structure", "").encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    if metadata.get("version") == "1":
        return str(total)
    layout = [(name, arrays[name].dtype.name, arrays[name].shape) for name in sorted(arrays)]
    header = json.dumps([metadata.get("version"), metadata.get("needs"), layout])
    return str(zlib.crc32(header.encode(), total))


def _require_readable(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> None:
    size = len(json.dumps(metadata)) + sum(100 + 21 * array.ndim for array in arrays.values())
    if size > MOST_HEADER_BYTES:
        raise ValueError(
            f"the fit's labels, categories and column names take {size / 1e6:,.0f} MB, and a file "
            f"holds {MOST_HEADER_BYTES / 1e6:.0f} MB of them: use fewer or shorter ones"
        )


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Writes a fit, or a batch of fits. `path` is replaced once the new file is whole.

    Args:
        fit: the result of `fit`, outside any transformation.
        path: where to write the safetensors file.

    Raises:
        TypeError: if the fit holds what a file cannot, such as labels that are your own objects.

    Example:
        >>> fit = jl.fit(jl.least_squares(), [[0], [1], [2], [3]], [1, 3, 5, 7])
        >>> jl.save(fit, "line.safetensors")
    """
    import safetensors.numpy

    if not isinstance(fit, Fit) or is_traced(fit):
        raise TypeError(f"save takes the result of fit, outside any transformation; got {fit!r}")
    encode, path = Encoder(), Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {path.parent} does not exist")
    structure = json.dumps(encode(fit), separators=(",", ":"))
    metadata = {
        "format": "jaxlin",
        "version": str(FORMAT_VERSION),
        "needs": json.dumps(list(encode.users.values())),
        "structure": structure,
    }
    metadata["checksum"] = _checksum(metadata, encode.arrays)
    _require_readable(metadata, encode.arrays)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(safetensors.numpy.save(encode.arrays, metadata))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], /, **functions: Any) -> Fit:
    """Reads what `save` wrote. It runs no code from the file.

    Args:
        path: a file that this or an earlier release wrote.
        functions: a file holds none of your code, so pass each of your functions again by its name,
            or a lambda by its role, such as `loss=`. For a pytree of your own type, pass any
            instance of the same structure, by the type's name. The error lists what is needed.

    Returns:
        The `Fit`, which predicts as it did.

    Raises:
        ValueError: if the file is damaged, is of a newer format, or needs functions that were not
            given.

    Example:
        >>> jl.save(jl.fit(jl.least_squares(), [[0], [1]], [1, 3]), "line.safetensors")
        >>> jl.load("line.safetensors").predict([[2]]).round(2)
        array([5.])
    """
    import safetensors

    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "jaxlin":
                raise ValueError(f"{path} is a safetensors file, but does not hold a jaxlin fit")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a saved jaxlin fit ({error})") from error
    version = metadata.get("version", "")
    if version.isdigit() and int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this jaxlin's "
            f"{FORMAT_VERSION}: upgrade jaxlin"
        )
    if metadata.get("checksum") != _checksum(metadata, arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    structure = json.loads(metadata["structure"])
    if version == "1" and has_wrong_dtype(structure, arrays):
        raise ValueError(f"{path} is damaged: a tensor has the wrong dtype")
    for older in range(int(version), FORMAT_VERSION):
        structure = MIGRATIONS[older](structure)
    needs = json.loads(metadata["needs"])
    if set(needs) != set(functions):
        call = "".join(f", {name}=..." for name in needs)
        lack = (
            "needs your own code" if set(needs) - set(functions) else "has no use for some of those"
        )
        raise ValueError(f"the fit in {path} {lack}: call load(path{call})")
    return decoded(structure, arrays, functions)
