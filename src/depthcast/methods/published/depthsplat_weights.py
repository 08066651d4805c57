"""Finding, checking and loading DepthSplat's checkpoint."""

import hashlib
import os
import pickle
import re
from pathlib import Path
from typing import Any

from depthcast.support.errors import InputError, LimitError, UnavailableError
from depthcast.support.extras import require

HUB_REPOSITORY = "haofeixu/depthsplat"
RELEASED_FILE = "depthsplat-gs-base-re10kdl3dv-448x768-randview2-6-f8ddd845.pth"
RELEASED_SHA256_START = "f8ddd845"  # all of the hash that upstream publishes
_MAX_BYTES = 4 * 2**30
_GET = (
    f"Download {RELEASED_FILE} from https://huggingface.co/{HUB_REPOSITORY}, "
    "and set DEPTHCAST_DEPTHSPLAT_CHECKPOINT to its path."
)


def expected_sha256_start() -> str:
    """The released file's, unless the user names the hash of weights of their own."""
    text = os.environ.get("DEPTHCAST_DEPTHSPLAT_SHA256") or RELEASED_SHA256_START
    if not re.fullmatch(r"[0-9a-fA-F]{8,64}", text):
        raise InputError(f"DEPTHCAST_DEPTHSPLAT_SHA256 is {text!r}. Set it to 8 to 64 hex digits, or unset it.")
    return text.lower()


def find_checkpoint() -> Path:
    """$DEPTHCAST_DEPTHSPLAT_CHECKPOINT, or else the released file in the hub's cache, downloaded if need be."""
    if text := os.environ.get("DEPTHCAST_DEPTHSPLAT_CHECKPOINT"):
        if not (path := Path(text).expanduser()).is_file():
            raise UnavailableError(f"DEPTHCAST_DEPTHSPLAT_CHECKPOINT is {text}, which is not a file. {_GET}")
        return path
    hub = require("huggingface_hub", "depthsplat", "Downloading DepthSplat's checkpoint")
    if isinstance(cached := hub.try_to_load_from_cache(HUB_REPOSITORY, RELEASED_FILE), str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(HUB_REPOSITORY, RELEASED_FILE))
    except Exception as error:  # the hub's errors, and its HTTP client's, have no other base in common
        raise UnavailableError(f"DepthSplat's checkpoint cannot be downloaded ({_gist(error)}). {_GET}") from error


def read_weights(path: Path, sha256_start: str) -> tuple[dict[str, Any], str]:
    """The encoder's tensors and the file's hash. The file is parsed only once its hash is right, as tensors only."""
    import torch

    if path.stat().st_size > _MAX_BYTES:
        raise LimitError(f"{path} is past the limit of {_MAX_BYTES >> 30} GB for a checkpoint. {_GET}")
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    with file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if not sha256.startswith(sha256_start):
            raise InputError(
                f"{path} has the SHA-256 {sha256}, which does not start with {sha256_start}: it is damaged, or another "
                f"model. {_GET} For weights of your own, set DEPTHCAST_DEPTHSPLAT_SHA256 to their hash."
            )
        file.seek(0)
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
            state = stored.get("state_dict", stored)
            return {name.removeprefix("encoder."): tensor for name, tensor in state.items()}, sha256
        except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, OSError, RuntimeError, ValueError):
            raise InputError(
                f"{path} is not a checkpoint of plain tensors, and nothing else is loaded. "
                "Save only the model's state_dict() with torch.save."
            ) from None


def load_strictly(encoder: Any, weights: dict[str, Any], path: Path) -> None:
    wanted = encoder.state_dict()
    faults = {
        "missing": wanted.keys() - weights.keys(),
        "unexpected": weights.keys() - wanted.keys(),
        "of another shape": {
            name for name in wanted.keys() & weights.keys() if getattr(weights[name], "shape", 0) != wanted[name].shape
        },
    }
    if found := [f"{len(names)} {fault} (such as {min(names)})" for fault, names in faults.items() if names]:
        raise InputError(f"{path} does not fit DepthSplat's base model. Of its tensors: {'; '.join(found)}. {_GET}")
    encoder.load_state_dict(weights, strict=True)


def _gist(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
