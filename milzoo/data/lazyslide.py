"""LazySlide's features: a `.zarr` folder for each slide, in the layout of SpatialData.

`tables/<encoder>_<tiles>/X` has a row for each tile, and `shapes/<tiles>/shapes.parquet` has the
tiles' outlines in level-0 pixels.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from milzoo.errors import InputError, some


class LazySlideFeatures(NamedTuple):
    """The fields mean what those of `SlideArrays` do."""

    features: NDArray[Any]
    coords: NDArray[np.int64]
    tile: float
    overlap: float
    encoder: str


def read_lazyslide(store: Path, encoder: str | None = None) -> LazySlideFeatures:
    """A fault of the store is a `ValueError`. `encoder` chooses among several sets of features."""
    try:
        import pyarrow.parquet
        import zarr
    except ImportError as error:
        raise InputError(f'To read {store}, run `pip install ".[zarr]"`.') from error
    import shapely

    root = zarr.open_group(store, mode="r", use_consolidated=False)
    name, table = _feature_table(root, encoder)
    features, tiles, key = table["X"], table.attrs["region"], table.attrs["instance_key"]
    if features.nchunks_initialized < features.nchunks:  # zarr would fill them with zeros
        raise ValueError("some of its features are missing, as after an unfinished copy")
    shapes = pyarrow.parquet.read_table(store / "shapes" / tiles / "shapes.parquet")
    row_of = {tile: row for row, tile in enumerate(shapes[key].to_pylist())}
    rows = [row_of.get(tile, -1) for tile in table["obs"][key][:].tolist()]
    if -1 in rows:
        raise ValueError(f"it has features for tiles that '{tiles}' does not list")
    bounds = shapely.bounds(shapely.from_wkb(shapes["geometry"].to_pylist()))[rows]
    tiling = root.attrs["tile_spec"][tiles]
    return LazySlideFeatures(
        features[:],
        bounds[:, :2].round().astype(np.int64),
        float((bounds[:, 2] - bounds[:, 0]).max(initial=0)),
        max(0.0, 1 - tiling["stride_width"] / tiling["width"]),
        name.removesuffix(f"_{tiles}"),
    )


def lazyslide_files(store: Path) -> list[Path]:
    """The files whose change means that the store must be read again."""
    return sorted([*store.glob("tables/*/X/**/*"), *store.glob("shapes/*/*.parquet")])


def _feature_table(root: Any, encoder: str | None) -> tuple[str, Any]:
    tilings = list(root.attrs.get("tile_spec", ()))
    tables = {
        name: table
        for name, table in (root["tables"].groups() if "tables" in root else ())
        # Other tables describe cells, or hold a graph and no features.
        if table.attrs.get("region") in tilings and "X" in list(table.array_keys())
    }
    if not tables:
        raise ValueError("it holds no features of tiles")
    named = [n for n, t in tables.items() if n in (encoder, f"{encoder}_{t.attrs['region']}")]
    if len(chosen := named or list(tables)) > 1:
        raise ValueError(f"it holds {some(sorted(chosen))}: choose one with --encoder")
    return chosen[0], tables[chosen[0]]
