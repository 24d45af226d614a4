"""Rows from a list of dicts, a pandas DataFrame or a `datasets.Dataset`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.images import as_png
from lightning_cohort.data.delimited import require_distinct
from lightning_cohort.data.raw_rows import Rows, numbered
from lightning_cohort.data.readers import dataset_rows


def is_in_memory(source: Any) -> bool:
    """Whether a source is an object, and not a description that a recipe could hold."""
    if isinstance(source, Mapping):
        return hasattr(source, "column_names")  # A DatasetDict
    return not isinstance(source, str | os.PathLike | None)


def rows_in_memory(source: Any, key: str) -> Rows:
    if isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        return numbered(_plain(dict(row)) for row in source)
    import datasets  # datasets and pandas are slow to import.
    import pandas

    if isinstance(source, pandas.DataFrame):
        require_distinct(source.columns, key)
        cells = source.astype(object).where(source.notna(), None)
        return numbered(map(_plain, cells.to_dict("records")))
    if isinstance(source, datasets.Dataset):
        # Arrow's rows would lack what `with_transform` makes.
        is_transformed = source.format["type"] == "custom"
        return numbered(map(_plain, source)) if is_transformed else dataset_rows(source)
    require(
        not isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict),
        f"{key} has several splits. Pass one of them, as in dataset['train'].",
    )
    require(
        not isinstance(source, datasets.IterableDataset),
        f"{key} is a stream, and a run needs all its problems at the start. Pass "
        "list(dataset.take(N)).",
    )
    raise CohortError(
        f"{key} must be a path, a mapping, a Dataset, a DataFrame, or a list of dicts or of "
        "Problem objects."
    )


def _plain(value: Any) -> Any:
    """Convert numpy's arrays and numbers to Python's, and a PIL image to PNG bytes."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Image.Image):
        return as_png(value.convert("RGBA"))
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
