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
from corundum.data.tables.archives import SUFFIXES
from corundum.data.tables.files import is_table_file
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
    encoding: str | None = None,
) -> Splits:
    """Open a folder of images, a table, NumPy, IDX or RecordIO files, a text, or "fashion-mnist".

    Data that does not come split has the share `validation` held out, as `seed` decides. `target` names the column or
    the array to predict, and `task` overrides what its values suggest.

    Images are scaled to `image_size`, or prepared as the `pixels` of a pretrained network say, and for training they
    get the changes in `augment`: "flip" and "crop". `folders` says whether their top folders are "classes" or "splits".

    A table's columns in `categorical` are never numbers, those in `numeric` always are, and those in `ignore` are left
    out. `decimal` is its decimal mark, `date_order` is "dmy", "mdy" or "ymd", and `sheet` names a workbook's sheet.
    Text is cut into windows of `context` characters. `encoding` is that of a table or a text that is not Unicode.

    **Targets.** Text is classes. So are one-hot rows, and integers beside arrays of images under a name such as `y`.
    Numbers with a unit are a quantity. Up to 20 whole numbers that repeat are classes if they count up from -1, 0 or 1
    under a name other than `price` and the like, or are two under `y` or `target`. Otherwise the name or `task` must
    say. More that count up from 0 or 1 are classes under a name such as `label`, `class` or `category_id`. Under `y` or
    `target` they are classes if they are about equally common and no input follows their order, and otherwise `task`
    must say. Classes are int64 positions in the sorted names, and each keeps a sample for training. Quantities are
    float32 `[outputs]`. An option that does not apply to the data raises `FormatError`, and guesses are logged under
    `corundum.data`.

    **Folders of images.** Images lie at any depth in their class's folder, and are told by their suffix or first bytes.
    Hidden files and a run's plots are ignored, links are followed, and a folder that only wraps another is passed
    through. A folder such as `masks` or `labels` beside `images` is left out. Folders with the same subfolders are
    splits if one has `train` in its name or lies beside a `val` or `test`, also in some other languages. Otherwise
    `folders` must say, and with "splits" the largest is for training. The first of `val`, `valid`, `validation`, `dev`
    and `test` is for validation, and the rest are left out. The same words pair tables of labels and RecordIO files. A
    table may name images without their folders and suffixes. Where it disagrees with the subfolders, `target` chooses
    the table, and `folders` the subfolders.

    **Pixels.** Up to 64 training images decide the shape. It is grey if all are, and is their common size or else a
    square of their median shorter side, at most 224. Up to 256 decide how images get 8 bits. Deeper grey images are
    scaled by the range that the set uses, apart from rare pixels and fill values. 16-bit colour keeps its upper 8 bits,
    and is refused if it uses less than an eighth of its range. Transparency is laid on white, or on black or grey if
    fewer images vanish there. A set whose images all come out alike is refused. A large JPEG is decoded at a reduced
    size, if that leaves three times the shape's longer side. In a set of more than 1 GiB, the means come from 1,024
    images, and the next readable image takes the place of an unreadable one.

    **Table files.** They are text, `.xlsx`, `.xlsm`, `.xls`, `.ods` or `.parquet`, also as `.gz`, `.bz2`, `.xz` or the
    one table in a `.zip`. With `target`, any other suffix is read as a table too. Text is UTF-8, UTF-16 or UTF-32,
    unless `encoding` names another. It is separated by commas, semicolons, tabs, `|` or blanks. The header lies in the
    first 100 lines, and its case and padding do not matter. There may be none if `target` is a position. A workbook is
    read whole.

    **Numbers.** They look like `1,234.5`, `1.234,5`, `1 234,5`, `1.2e3`, `(12)`, `12-`, `$12`, `12%` or `17 months`. A
    column's own numbers decide its decimal mark, or else the other columns do. Where nothing does, it is a point
    between commas, and a comma between semicolons. For `1.500` between semicolons, or `1,500` between tabs, `decimal`
    must say. A column has one unit, and another is an error, in training or later. Empty cells, `NA`, `NaN`, `null`,
    `None`, `n.a.`, dashes, dots and spreadsheet errors are missing. Other text among numbers is an error if it fills up
    to 2% of the cells or is remarks such as `unknown`, and otherwise makes the column categorical. The first half a
    million cells, or 1,000 rows, decide this.

    **Dates.** They look like `2024-01-31`, `20240131`, `31.01.2024`, `1/31/24`, `31 Jan 2024`, `2024-01`, `01.2024`,
    `Jan-24` or `2024 Q1`, with or without a time. Months have English names, and time zones are ignored. The order
    shows in a day past the twelfth, or in even steps. Dates with dots have the day first. Otherwise `date_order` must
    say.

    **Categories.** An empty cell, an error or an unknown category sets no input. Case counts only in texts of one or
    two characters. `007`, `7` and `7.0` are one category, and so are `TRUE` and `1`. In a target, `NA` is a class.

    **Left out of a table.** These are blank rows, units below the header, repeated headers, unnamed or empty columns,
    and rows of sums or of statistics, such as `Min` and `Max`, at the foot. So are those at the top, subtotals and a
    total among the rows, in a table of up to half a million cells. An id is whole numbers that never repeat, if it is
    named like `id` or `No.`, counts the rows, or lies close together and puts the classes in order. Beside a quantity,
    years stay, and so does a count from above 1 that does not sort it. In doubt, `numeric` or `ignore` must say.

    **Arrays.** An image's channels are axis 1 if that is shorter than axis 3, and otherwise axis 3. Arrays of objects
    are refused. Arrays and text beyond 1 GiB stay on disk. IDX files are read into memory. They may lie two folders
    down, and have names such as `train-images.idx3-ubyte`, `train_images.idx` or `images.idx`, with any prefix. Text
    has the encodings of tables, and is normalised to NFC.
    """
    options = Options(
        *(target, task, validation, seed, augment, image_size, pixels, categorical, ignore, decimal, context),
        *(numeric, date_order, sheet, folders, encoding),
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
