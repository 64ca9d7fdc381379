"""Datasets, their batches, and the files that they come in."""

from corundum.data.collation import default_collate
from corundum.data.dataset import Dataset, IterableDataset, Subset, TensorDataset, random_split
from corundum.data.fashion_mnist import SAMPLE_FOLDER
from corundum.data.idx import read_idx
from corundum.data.images import read_image, write_image
from corundum.data.loader import Batch, DataLoader
from corundum.data.opening import open_data
from corundum.data.pixels import Pixels
from corundum.data.preprocessing import Characters, Classes, Features, Preprocessing, Quantities
from corundum.data.recordio import Labelled, RecordFile, write_record
from corundum.data.resizing import crop, resize, resize_short
from corundum.data.sources.splits import Splits
from corundum.data.tables.columns import Columns
from corundum.data.workers import WorkerError

__all__ = [
    "SAMPLE_FOLDER",
    "Batch",
    "Characters",
    "Classes",
    "Columns",
    "DataLoader",
    "Dataset",
    "Features",
    "IterableDataset",
    "Labelled",
    "Pixels",
    "Preprocessing",
    "Quantities",
    "RecordFile",
    "Splits",
    "Subset",
    "TensorDataset",
    "WorkerError",
    "crop",
    "default_collate",
    "open_data",
    "random_split",
    "read_idx",
    "read_image",
    "resize",
    "resize_short",
    "write_image",
    "write_record",
]
