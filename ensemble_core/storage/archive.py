"""The zip around a model: its header, its checksum and its size limit."""

import hashlib
import json
import os
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from ensemble_core.runtime.errors import InputError

FORMAT, VERSION = "ensemble-parts", 2
HEADER = "header.json"
# A file may unpack to this much, plus so many times its own size.
FREE_BYTES, MAX_EXPANSION = 16 * 2**20, 50

Entries = dict[str, bytes]


def checksum(entries: Entries) -> str:
    """Return a digest of all entries. Unlike the zip's own, it does not follow an edit."""
    digest = hashlib.sha256()
    for name in sorted(entries):
        digest.update(entries[name])
    return digest.hexdigest()


def write_archive(file: IO[bytes], header: dict[str, Any], entries: Entries) -> None:
    """Write a header and entries."""
    header = {"format": FORMAT, "version": VERSION, "sha256": checksum(entries), **header}
    entries = {HEADER: json.dumps(header, indent=1).encode(), **entries}
    # Contents that pack so well that loading would refuse them are not packed.
    for method in (ZIP_DEFLATED, ZIP_STORED):
        file.truncate(file.seek(0))
        with ZipFile(file, "w") as archive:
            for name, content in entries.items():
                archive.writestr(ZipInfo(name), content, method, compresslevel=1)
        if sum(map(len, entries.values())) <= _allowance(file):
            break


def read_archive(file: IO[bytes]) -> tuple[dict[str, Any], Entries]:
    """Return the header and the other entries."""
    with ZipFile(file) as archive:
        infos = archive.infolist()
        if (size := sum(info.file_size for info in infos)) > _allowance(file):
            raise ValueError(f"it would unpack to {size:,} bytes, too many for its size")
        if any(info.compress_type not in (ZIP_DEFLATED, ZIP_STORED) for info in infos):
            raise ValueError("it is packed by an unknown method")
        entries = {}
        for info in infos:
            with archive.open(info) as entry:
                entries[info.filename] = entry.read(info.file_size)
    header = json.loads(entries.pop(HEADER, "{}"))
    if header.get("format") != FORMAT:
        raise ValueError("it has no header")
    if header["version"] not in range(1, VERSION + 1):
        raise InputError(
            f"It has format version {header['version']!s:.20}, and this release reads versions "
            f"up to {VERSION}. Upgrade with `pip install --upgrade {FORMAT}`."
        )
    return header, entries


def _allowance(file: IO[bytes]) -> int:
    return FREE_BYTES + MAX_EXPANSION * file.seek(0, os.SEEK_END)
