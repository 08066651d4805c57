"""Named tensors with a versioned JSON record, in one safetensors file. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError, LimitError, require_known_format
from depthcast.support.extras import require

_RECORD_KEY = "depthcast"


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. `cure` tells the user how to get a good one."""

    kind: str
    version: int
    max_bytes: int
    cure: str

    def write(self, path: Path, tensors: Mapping[str, Any], record: Mapping[str, Any]) -> None:
        safetensors = require("safetensors.torch", "torch", f"Writing a {self.kind}")
        text = json.dumps({**record, "kind": self.kind, "version": self.version}, sort_keys=True, allow_nan=False)
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        write_bytes(path, safetensors.save(packed, {_RECORD_KEY: text}))

    def read(self, path: Path) -> tuple[dict[str, Any], dict[str, Any], str]:
        """The tensors, the record, and the SHA-256 of the very bytes that they came from."""
        safetensors = require("safetensors.torch", "torch", f"Reading a {self.kind}")
        from safetensors import SafetensorError

        if not path.is_file():
            raise InputError(f"{path} is not a file. {self.cure}")
        if path.stat().st_size > self.max_bytes:
            raise LimitError(f"{path} is past the limit of {self.max_bytes >> 20} MB for a {self.kind}. {self.cure}")
        try:
            data = path.read_bytes()
            tensors = safetensors.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            record = json.loads(header["__metadata__"][_RECORD_KEY])
            kind, version = record["kind"], record["version"]
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
        except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise self.damaged(path) from error
        if not isinstance(version, int):
            raise self.damaged(path)
        if kind != self.kind:
            raise InputError(f"{path} is a {kind}, not a {self.kind}. {self.cure}")
        require_known_format(path, version, self.version)
        return tensors, record, hashlib.sha256(data).hexdigest()

    def damaged(self, path: Path) -> InputError:
        return InputError(f"{path} is damaged, or is not a {self.kind}. {self.cure}")
