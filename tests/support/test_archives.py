import io
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pytest

from depthcast.support.archives import Archive, write_archive
from depthcast.support.arrays import read_array


def test_no_flipped_bit_hides_or_changes_a_member():
    write_archive(file := io.BytesIO(), {"a.json": b"{}", "depth": np.float32([1, 2]), "color.png": b"photo"})
    whole, opened = file.getvalue(), 0
    for bit in range(8 * len(whole)):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        with suppress(zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError):
            archive = Archive(io.BytesIO(data))
            assert all(name in archive for name in ("a.json", "depth", "color.png")), bit
            assert archive.read("color.png") == b"photo" and archive.array("depth", np.float32, 2).tolist() == [1, 2]
            opened += 1
    assert opened  # dates and the like do no harm


@pytest.mark.parametrize("header", ["(2,), }" + " " * 14, "(2000000000000000,),}", "((2,), }" + " " * 13])
def test_an_array_is_refused_unless_its_header_is_whole_and_fits_the_file(header):
    np.save(file := io.BytesIO(), np.float32([1, 2]))
    data = file.getvalue().replace(b"(2,), }" + b" " * 14, header.encode())
    if data == file.getvalue():
        assert read_array(io.BytesIO(data), len(data)).tolist() == [1, 2]
    else:
        with pytest.raises(ValueError, match="header"):
            read_array(io.BytesIO(data), len(data))
