"""`scan_delta`, `read_delta`, `scan_iceberg` and `read_iceberg`."""

from __future__ import annotations

from warpquet import _native
from warpquet._arguments import name_list
from warpquet._process import device_name
from warpquet._scan import Scan
from warpquet._table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    import datetime
    import os
    from collections.abc import Iterable, Mapping
    from typing import Any, Literal

    import deltalake
    import pyiceberg.table

    from warpquet._process import Device
    from warpquet._reading.decryption import Decryption
    from warpquet._reading.filters import Filters


def scan_delta(
    source: str | os.PathLike[str] | deltalake.DeltaTable,
    *,
    version: int | str | datetime.date | None = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    storage_options: Mapping[str, Any] | None = None,
    decryption: Decryption | None = None,
    progress: bool | None = None,
) -> Scan:
    """A `Scan` of one version of a Delta Lake table, without its deleted rows. It needs `warpquet[delta]`.

    Args:
        source: The table's path or URL, or a `deltalake.DeltaTable`, which is left as it is.
        version: A version's number, or a time as a `datetime`, a `date` or in ISO 8601. Without a zone it is in UTC.
            The default is the latest version, or the one that a `DeltaTable` has loaded.
        columns: As for `read_parquet`.
        filters: As for `read_parquet`. Files that the table's log rules out are not opened.
        device: As for `read_parquet`.
        engine: As for `read_parquet`.
        storage_options: For the log and for the data. They are added to those of a `DeltaTable`.
        decryption: As for `read_parquet`. It applies to the data files.
        progress: As for `read_parquet`.

    Raises:
        UnsupportedError: The table needs a feature that warpquet or `deltalake` lacks. The message names it.

    Example:
        >>> import deltalake
        >>> deltalake.write_deltalake("events", pa.table({"id": [1, 2, 3]}))
        >>> _ = deltalake.DeltaTable("events").delete("id = 2")
        >>> wq.scan_delta("events").num_rows, wq.scan_delta("events", version=0).num_rows
        (2, 3)
    """
    _require("deltalake", "delta")
    from warpquet._lakehouse.delta import plan
    from warpquet._reading.filters import parse

    _native.check_target(device_name(device), engine)
    names = None if columns is None else name_list(columns, "columns")
    filter = parse(filters)
    snapshot = plan(source, version, filter, storage_options or {})
    return Scan(snapshot.open(names, filter, decryption), device_name(device), engine, progress)


def read_delta(
    source: str | os.PathLike[str] | deltalake.DeltaTable,
    *,
    version: int | str | datetime.date | None = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    storage_options: Mapping[str, Any] | None = None,
    decryption: Decryption | None = None,
    progress: bool | None = None,
) -> Table:
    """Read a Delta Lake table into a `Table`. The arguments are those of `scan_delta`.

    Example:
        >>> import deltalake
        >>> deltalake.write_deltalake("orders", pa.table({"id": [1, 2, 3]}))
        >>> wq.read_delta("orders", filters=[("id", ">", 1)]).to_arrow().to_pydict()
        {'id': [2, 3]}
    """
    return scan_delta(
        source,
        version=version,
        columns=columns,
        filters=filters,
        device=device,
        engine=engine,
        storage_options=storage_options,
        decryption=decryption,
        progress=progress,
    ).read()


def scan_iceberg(
    source: str | os.PathLike[str] | pyiceberg.table.Table,
    *,
    snapshot_id: int | None = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    storage_options: Mapping[str, Any] | None = None,
    decryption: Decryption | None = None,
    progress: bool | None = None,
) -> Scan:
    """A `Scan` of one snapshot of an Iceberg table, without its deleted rows. It needs `warpquet[iceberg]`.

    Args:
        source: A pyiceberg `Table`, or the path or URL of a metadata file. A table's folder works if it has a
            `metadata/version-hint.text`.
        snapshot_id: The snapshot, which is read with the columns that it had. The default is the current one.
        columns: As for `read_parquet`.
        filters: As for `read_parquet`. Files that the table's manifests rule out are not opened.
        device: As for `read_parquet`.
        engine: As for `read_parquet`.
        storage_options: For the metadata and for the data. They are added to the properties of a `Table`, which
            hold the credentials that its catalog has vended.
        decryption: As for `read_parquet`. It applies to the data files.
        progress: As for `read_parquet`.

    Raises:
        UnsupportedError: The table needs a feature that warpquet or `pyiceberg` lacks, such as equality deletes.

    Example:
        >>> from pyiceberg.catalog.memory import InMemoryCatalog
        >>> catalog = InMemoryCatalog("docs", warehouse=".")
        >>> catalog.create_namespace("shop")
        >>> table = catalog.create_table("shop.events", pa.schema({"id": pa.int64()}))
        >>> table.append(pa.table({"id": [1, 2, 3]}))
        >>> wq.scan_iceberg(table).num_rows
        3
    """
    _require("pyiceberg", "iceberg")
    from warpquet._lakehouse.iceberg import plan
    from warpquet._reading.filters import parse

    _native.check_target(device_name(device), engine)
    names = None if columns is None else name_list(columns, "columns")
    filter = parse(filters)
    snapshot = plan(source, snapshot_id, filter, storage_options or {})
    return Scan(snapshot.open(names, filter, decryption), device_name(device), engine, progress)


def read_iceberg(
    source: str | os.PathLike[str] | pyiceberg.table.Table,
    *,
    snapshot_id: int | None = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    storage_options: Mapping[str, Any] | None = None,
    decryption: Decryption | None = None,
    progress: bool | None = None,
) -> Table:
    """Read an Iceberg table into a `Table`. The arguments are those of `scan_iceberg`.

    Example:
        >>> from pyiceberg.catalog.memory import InMemoryCatalog
        >>> catalog = InMemoryCatalog("docs", warehouse=".")
        >>> catalog.create_namespace("shop")
        >>> table = catalog.create_table("shop.events", pa.schema({"id": pa.int64()}))
        >>> table.append(pa.table({"id": [1, 2, 3]}))
        >>> wq.read_iceberg(table.metadata_location, filters=[("id", ">", 1)]).to_arrow().to_pydict()
        {'id': [2, 3]}
    """
    return scan_iceberg(
        source,
        snapshot_id=snapshot_id,
        columns=columns,
        filters=filters,
        device=device,
        engine=engine,
        storage_options=storage_options,
        decryption=decryption,
        progress=progress,
    ).read()


def _require(module: str, extra: str) -> None:
    from importlib import import_module

    try:
        import_module(module)
    except ImportError as error:
        raise ImportError(f'this call needs {module}; pip install "warpquet[{extra}]"', name=module) from error
