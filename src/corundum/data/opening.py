"""From a path to data that is ready to train on."""

import errno
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from corundum.data import fashion_mnist
from corundum.data.pixels import Pixels
from corundum.data.sources.idx_folder import has_idx_files, is_idx_file, open_idx
from corundum.data.sources.image_folder import image_tree, open_image_folder
from corundum.data.sources.numpy_data import is_array_file, open_numpy
from corundum.data.sources.records import is_record_file, open_records
from corundum.data.sources.splits import Options, Splits, Task
from corundum.data.sources.table import open_table
from corundum.data.sources.text import open_characters
from corundum.data.tables.files import SUFFIXES, is_table_file
from corundum.ir.errors import FormatError
from corundum.wording import listed

_Opener = Callable[[Path, Options], Splits]

_BY_SUFFIX: dict[str, _Opener] = {
    **dict.fromkeys(SUFFIXES, open_table),
    ".npz": open_numpy,
    ".npy": open_numpy,
    ".rec": open_records,
    ".txt": open_characters,
    ".md": open_characters,
}


def open_data(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    task: Task | None = None,
    validation: float = 0.1,
    seed: int = 0,
    augment: Sequence[str] = (),
    image_size: int | tuple[int, int] | None = None,
    pixels: Pixels | None = None,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    context: int | None = None,
    numeric: Sequence[str] = (),
    date_order: str | None = None,
    sheet: str | None = None,
    folders: str | None = None,
) -> Splits:
    """Open a folder of images, a table, NumPy, IDX or RecordIO files, a text, or "fashion-mnist".

    Data that does not come split has the share `validation` held out, as `seed` decides. `target` names the column or
    the array to predict, and `task` overrides what its values suggest.

    Images are scaled to `image_size`, or prepared as the `pixels` of a pretrained network say, and for training they
    get the changes in `augment`: "flip" and "crop". `folders` says whether their top folders are "classes" or "splits".

    A table's columns in `categorical` are never numbers, those in `numeric` always are, and those in `ignore` are left
    out. `decimal` is its decimal mark, `date_order` is "dmy", "mdy" or "ymd", and `sheet` names a workbook's sheet.
    Text is cut into windows of `context` characters.
    """
    options = Options(
        *(target, task, validation, seed, augment, image_size, pixels, categorical, ignore, decimal, context),
        *(numeric, date_order, sheet, folders),
    )
    if path == "fashion-mnist":
        return fashion_mnist.open_full(options)
    if not os.fspath(path) or not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    path = Path(path)
    return (_folder_opener(path) if path.is_dir() else _file_opener(path, options))(path, options)


def _file_opener(path: Path, options: Options) -> _Opener:
    opener = open_table if is_table_file(path) else _BY_SUFFIX.get(path.suffix.lower())
    if opener is None and is_idx_file(path):
        return open_idx
    if opener in (None, open_characters) and options.target is not None:  # Excel's "Unicode text" is a table in .txt.
        return open_table
    if opener is None and options.context is not None:
        return open_characters
    if opener is None:
        raise FormatError(
            f"{path} is not named like any kind of data: {', '.join(_BY_SUFFIX)}, or train-images-idx3-ubyte. "
            "Set target to read it as a table, or context to read it as text."
        )
    return opener


def _folder_opener(folder: Path) -> _Opener:
    files = sorted(path for path in folder.iterdir() if not path.is_dir())
    if any(is_idx_file(file, "image") for file in files):
        return open_idx
    if any(map(is_record_file, files)):
        return open_records
    tree, has_arrays = image_tree(folder), any(map(is_array_file, files))
    if tree.children or (tree.images and not has_arrays and any(map(is_table_file, files))):
        return lambda _, options: open_image_folder(tree, options)
    if has_arrays:
        return open_numpy
    if has_idx_files(folder):
        return open_idx
    usable = [file.name for file in files if file.suffix.lower() in _BY_SUFFIX or is_table_file(file)]
    raise FormatError(
        f"{folder} holds no subfolder of images for each class, no images with a table of labels, and no IDX, RecordIO "
        "or .npy files." + f" To use one of {listed(usable)}, give its path." * bool(usable)
    )
