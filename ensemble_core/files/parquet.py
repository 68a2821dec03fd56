"""Reading a Parquet file, or a folder of them, in batches of bounded size with one schema."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ensemble_core.files.base import FileReader, RawBlock, Source
from ensemble_core.runtime.errors import InputError, listed, note

BLOCK_CELLS = 1 << 20
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")


class ParquetReader(FileReader):
    """Reads Parquet, whose columns come with their names and types."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._files = ParquetFiles(source.path)
        self.names = self._files.names

    def blocks(self, positions: Mapping[str, int], exact: Collection[str]) -> Iterator[RawBlock]:
        n_read, names = 0, [self.names[position] for position in positions.values()]
        for batch in self._files.batches(names, BLOCK_CELLS):
            row_numbers = n_read + 1 + np.arange(len(batch))
            yield dict(zip(positions, batch.columns, strict=True)), row_numbers
            n_read += len(batch)


class ParquetFiles:
    """The files of one table. Folders below its path, named like `year=2024`, give columns too.

    Attributes
    ----------
    names : list of str
        The columns, without any index that pandas or Dask stored under no name.
    index : list
        The columns that were a named index.
    """

    def __init__(self, path: Path) -> None:
        from pyarrow import dataset

        self._keys: dict[str, dict[str, Any]] = {str(path): {}}
        key_types: dict[str, Any] = {}
        if path.is_dir():
            # Arrow only lists the files, because it would assume that all have the first's types.
            found = dataset.dataset(path, pa.schema([]), "parquet").files
            if not found:
                raise InputError(f"The folder {path} has no Parquet files.")
            files = sorted(found, key=_natural_order)
            self._keys, key_types = _folder_keys(files, path)
        schemas = {}
        for file in self._keys:
            with _open(file) as opened:
                schemas[file] = opened.schema_arrow
        stored: dict[str, dict[Any, str]] = {}
        for file, schema in schemas.items():
            for field in schema:
                stored.setdefault(field.name, {}).setdefault(field.type, file)
        for name, key_type in key_types.items():
            if lacking := [file for file, schema in schemas.items() if name not in schema.names]:
                stored.setdefault(name, {}).setdefault(key_type, lacking[0])
        self._stored_types = stored
        self.names = [name for name in stored if not name.startswith(_UNNAMED_INDEX)]
        self.index = (next(iter(schemas.values())).pandas_metadata or {}).get("index_columns", [])

    def batches(self, names: list[str], n_cells: int) -> Iterator[Any]:
        """Yield some columns, about `n_cells` cells at a time."""
        types = {name: _common_type(name, self._stored_types[name]) for name in names}
        for path, keys in self._keys.items():
            with _open(path) as file:
                present = set(file.schema_arrow.names)
                if missing := [name for name in names if name not in present and name not in keys]:
                    note(f"{path} lacks {listed(missing)}, so its rows have missing values there.")
                size = max(n_cells // len(names), 1024)
                stored = [name for name in names if name in present]
                for batch in file.iter_batches(size, columns=stored, use_threads=False):
                    columns = [
                        batch[name] if name in present else pa.repeat(keys.get(name), len(batch))
                        for name in names
                    ]
                    yield pa.record_batch(list(map(_cast, columns, types.values())), names)


def _open(path: str) -> Any:
    from pyarrow.parquet import ParquetFile

    # With a buffer, a row group is decoded bit by bit, however large it is. In nanoseconds,
    # Spark's INT96 dates would overflow after the year 2262.
    return ParquetFile(
        path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _folder_keys(files: list[str], root: Path) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Return the values that each file's folders give, and the type of each such column."""
    keys: dict[str, dict[str, Any]] = {}
    for file in files:
        folders = Path(file).absolute().relative_to(root.absolute()).parts[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        keys[file] = {name: None if value == _NULL_KEY else value for name, value in pairs}
    types = {}
    for name in dict.fromkeys(name for file_keys in keys.values() for name in file_keys):
        holders = [file_keys for file_keys in keys.values() if file_keys.get(name) is not None]
        is_whole = all(re.fullmatch(r"-?\d{1,18}", file_keys[name]) for file_keys in holders)
        types[name] = pa.int64() if is_whole else pa.string()
    return keys, types


def _common_type(name: str, files: dict[Any, str]) -> Any:
    """Return the type that holds all those that a column has in the files."""
    types = [stored for stored in files if stored != pa.null()] or [pa.null()]
    if len(types) == 1:
        return types[0]
    dictionaries = list(filter(pa.types.is_dictionary, types))
    values = [stored.value_type if stored in dictionaries else stored for stored in types]
    if all(pa.types.is_timestamp(stored) or pa.types.is_date(stored) for stored in values):
        zones = {getattr(stored, "tz", None) for stored in values}
        return pa.timestamp("us", zones.pop() if len(zones) == 1 else "UTC")
    if all(stored in (pa.string(), pa.large_string(), pa.string_view()) for stored in values):
        values = [pa.large_string()]
    try:
        schemas = [pa.schema({name: stored}) for stored in values]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        found = " and ".join(f"{stored} in {files[stored]}" for stored in types[:3])
        raise InputError(f"Column {name!r} holds {found}. Give it one type.") from None
    if len(dictionaries) < len(types):
        return common
    return pa.dictionary(pa.int32(), common, all(stored.ordered for stored in types))


def _cast(column: Any, wanted: Any) -> Any:
    if column.type == wanted:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), wanted)
    # Nanoseconds may be cut off, and whole numbers among fractions may be rounded.
    return column.cast(wanted, safe=pa.types.is_integer(wanted))


def _natural_order(path: str) -> list[str]:
    """Put part.2 before part.10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", path)]
