"""Gluon's data sets, and the loader that makes batches of them."""

from corundum.mxnet.gluon.data import vision
from corundum.mxnet.gluon.data.dataloader import DataLoader
from corundum.mxnet.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from corundum.mxnet.gluon.data.sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
