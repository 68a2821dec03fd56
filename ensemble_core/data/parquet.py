"""A Parquet file, or a folder of them, as Arrow batches of bounded size."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ensemble_core.runtime.errors import InputError, listed


class ParquetFiles:
    """The files of one table. Subfolders named like `year=2024` give it columns too.

    Attributes:
        names: The columns, without the index that pandas or Dask stored under no name.
        index: Those of them that were a named index.
    """

    def __init__(self, path: Path) -> None:
        from pyarrow import dataset

        table = dataset.dataset(path, format="parquet", partitioning="hive")
        self._schema = table.schema
        self._keys = {
            file.path: dataset.get_partition_keys(file.partition_expression)
            for file in table.get_fragments()
        }
        if not self._keys:
            raise InputError(f"The folder {path} has no Parquet files.")
        unnamed = ("__index_level_", "__null_dask_index__")
        self.names = [name for name in table.schema.names if not name.startswith(unnamed)]
        self.index = (table.schema.pandas_metadata or {}).get("index_columns", [])

    def batches(self, names: list[str], n_cells: int) -> Iterator[Any]:
        """Yield some columns, about `n_cells` cells at a time."""
        from pyarrow.parquet import ParquetFile

        for path in sorted(self._keys, key=_by_number):
            keys = self._keys[path]
            # With a buffer, a row group is decoded bit by bit, however large it is.
            with ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
                if missing := set(names) - keys.keys() - set(file.schema_arrow.names):
                    raise InputError(f"{path} lacks columns of the other files: {listed(missing)}.")
                stored = [name for name in names if name not in keys]
                size = max(n_cells // len(names), 1024)
                for batch in file.iter_batches(size, columns=stored, use_threads=False):
                    columns = [
                        self._repeated(name, keys[name], len(batch))
                        if name in keys
                        else batch[name]
                        for name in names
                    ]
                    yield pa.record_batch(columns, names)

    def _repeated(self, name: str, value: Any, n_rows: int) -> Any:
        return pa.repeat(pa.scalar(value, self._schema.field(name).type), n_rows)


def _by_number(path: str) -> list[str]:
    """Put part.2 before part.10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", path)]
