"""What every kind of data is opened as, and the options that say how."""

import random
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

import numpy as np

from corundum.data import seeds
from corundum.data.dataset import Gathered
from corundum.data.pixels import AUGMENTATIONS, Pixels
from corundum.data.preprocessing import Preprocessing
from corundum.data.tables.sheet import Reading
from corundum.ir.dtypes import Array, int64, uint64
from corundum.ir.errors import FormatError

Task = Literal["classification", "regression"]

IMAGE_OPTIONS = ("augment", "image_size", "pixels")
SPLIT_NAMES = {
    "training": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev", "test", "testing"),
}
"""What the parts of data that comes split are called. Where there are several, the first of these is taken."""
_TRANSLATIONS = {
    "training": "entrenamiento entrainement apprentissage treino treinamento addestramento trainingsdaten lerndaten "
    "trening treningowy egitim latih обучение обучающая 训练 訓練 学習 トレーニング 학습 훈련",
    "validation": "validacion validacao validazione validierung validatie walidacja dogrulama validasi prueba pruebas "
    "teste testdaten testowy uji валидация тест тестовая 验证 驗證 测试 測試 検証 テスト 검증 테스트",
}


def role_of(name: str) -> str | None:
    """The part that a word in the name of a folder or a file says it is, as in seg_train, TestSet or trainset."""
    words = {re.sub("(set|data|images|集|用|データ)$", "", word) for word in words_of(name)}
    for role, names in SPLIT_NAMES.items():
        if not words.isdisjoint([*names, *_unaccented(_TRANSLATIONS[role]).split()]):
            return role
    return None


def words_of(name: str) -> list[str]:
    """In lower case, and without accents."""
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\dA-Za-z_]+", _unaccented(name))]


def _unaccented(text: str) -> str:
    return "".join(symbol for symbol in unicodedata.normalize("NFD", text) if not unicodedata.combining(symbol))


@dataclass(frozen=True)
class Options:
    """The arguments of `open_data`."""

    target: str | None = None
    task: Task | None = None
    validation: float = 0.1
    seed: int = 0
    augment: Sequence[str] = ()
    image_size: int | tuple[int, int] | None = None
    pixels: Pixels | None = None
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    decimal: str | None = None
    context: int | None = None
    numeric: Sequence[str] = ()
    date_order: str | None = None
    sheet: str | None = None
    folders: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name in ("augment", "categorical", "numeric", "ignore"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        rules = {
            "task": (self.task in (None, "classification", "regression"), "'classification' or 'regression'"),
            "validation": (0 <= self.validation < 1, "a share from 0 to below 1"),
            "augment": (set(self.augment) <= set(AUGMENTATIONS), f"among {AUGMENTATIONS}"),
            "image_size": (self.size is None or (len(self.size) == 2 and min(self.size) > 0), "one or two lengths"),
            "pixels": (self.pixels is None or self.image_size is None, "left out where image_size is given"),
            "context": (self.context is None or self.context > 0, "positive"),
            "folders": (self.folders in (None, "classes", "splits"), "'classes' or 'splits'"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise FormatError(f"{name} must be {rule}, not {getattr(self, name)!r}.")

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.image_size, self.image_size) if isinstance(self.image_size, int) else self.image_size

    @property
    def reading(self) -> Reading:
        return Reading(self.decimal, self.date_order, self.sheet, self.encoding)

    def allow(self, names: Collection[str], source: str | Path, holding: str) -> None:
        """Refuse the options, other than `names`, that would have no effect."""
        for option in fields(self):
            if option.name not in (*names, "validation", "seed") and getattr(self, option.name) != option.default:
                raise FormatError(f"{source} holds {holding}, to which {option.name} does not apply.")


@dataclass(frozen=True, eq=False)
class Examples(Gathered):
    """Inputs with their targets: some `rows` of a source."""

    read: Callable[[Array], tuple[Array, Array]]
    """The inputs and the targets at rows of the source."""
    rows: Array
    slow: bool = False
    pixels: Pixels | None = None
    """If the inputs are its frames."""
    augment: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} examples>"

    def gather(self, indices: Array, keys: Array | None = None) -> tuple[Array, Array]:
        inputs, targets = self.read(self.rows[indices])
        if keys is None and self.augment:
            keys = np.array([random.getrandbits(64) for _ in indices], uint64)
        return self.pixels.view(inputs, self.augment, keys) if self.pixels else inputs, targets


@dataclass(frozen=True)
class Splits:
    """Training and validation data, as datasets of (input, target). `left_out` says what is in neither, and why."""

    name: str
    training: Examples
    validation: Examples
    preprocessing: Preprocessing
    _unreadable: Collection[str] = field(default=(), repr=False)
    left_out: tuple[str, ...] = ()

    @property
    def skipped(self) -> tuple[str, ...]:
        """The images that have been found unreadable so far."""
        return tuple(sorted(self._unreadable))


@dataclass(frozen=True)
class Pairs:
    """Reads rows of `inputs` through `encode`, with their `targets`."""

    inputs: Array
    targets: Array
    encode: Callable[[Array], Array] = np.asarray

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        return self.encode(self.inputs[rows]), self.targets[rows]


def hold_out(count: int, classes: Array | None, options: Options) -> tuple[Array, Array]:
    """The rows to train on and the rows to validate on. Each class gives its share, and keeps a row for training."""
    order = seeds.permutation(options.seed, count)
    members = np.zeros(count, int64) if classes is None else np.unique(classes, return_inverse=True)[1]
    order = order[members[order].argsort(kind="stable")]
    sizes = np.bincount(members)
    places = np.arange(count) - np.repeat(sizes.cumsum() - sizes, sizes)
    # Each class is spread evenly from 0 to 1, and all are taken from 0 up.
    sizes = np.repeat(sizes, sizes)
    spread = np.where(places < sizes - 1, (places + 0.5) / sizes, np.inf)
    wanted = max(1, round(options.validation * count)) if options.validation else 0
    held = np.zeros(count, bool)
    held[order[spread.argsort(kind="stable")[: min(wanted, np.isfinite(spread).sum())]]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
