"""A library's C interface: its numbers and structures, and the header that declares them."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from string import Template
from typing import NamedTuple

from corundum.ir.dtypes import DType, as_dtype

_ONNX_ORDER = "- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 - - bfloat16"
DTYPE_NUMBERS = {as_dtype(name): number for number, name in enumerate(_ONNX_ORDER.split()) if name != "-"}


class Status(IntEnum):
    OK, BAD_ARGUMENT, BAD_CPU, BAD_WEIGHTS, BAD_SHAPE, BAD_VALUE, NO_MEMORY, BUSY = range(8)


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: DType
    shape: Sequence[int | str | None] | None
    """An input's dynamic axis has its name, and an output's has None. So has the shape, if even the rank varies."""

    def __str__(self) -> str:
        lengths = ["..."] if self.shape is None else ["?" if n is None else str(n) for n in self.shape]
        return f"{self.name}: {self.dtype}[{', '.join(lengths)}]"


class Signature(NamedTuple):
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    lengths: Mapping[str, range]

    def lines(self) -> list[str]:
        ports = [*(f"takes {port}" for port in self.inputs), *(f"gives {port}" for port in self.outputs)]
        return [*ports, *(f"{name} is {in_words(lengths)}" for name, lengths in self.lengths.items())]


class Files(NamedTuple):
    library: Path
    header: Path
    weights: Path

    @classmethod
    def of(cls, library: Path) -> "Files":
        return cls(library, library.with_suffix(".h"), library.with_suffix(".packed"))

    @property
    def prefix(self) -> str:
        """Of the functions: `model` for `libmodel.so`."""
        name = re.sub(r"[^0-9A-Za-z]+", "_", self.library.stem.removeprefix("lib")).strip("_")
        return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def in_words(lengths: range) -> str:
    if len(lengths) == 1:
        return str(lengths[0])
    return f"{lengths[0]} to {lengths[-1]}" + f" in steps of {lengths.step}" * (lengths.step > 1)


def _commented(text: str) -> str:
    """Nothing in it can end the comment or the line, or begin a trigraph."""
    return re.sub(r"[^ -~]|[*\\]|\?(?=\?)", lambda match: f"<U+{ord(match[0]):04X}>", text)


def header_text(files: Files, signature: Signature, targets: Sequence[str]) -> str:
    about = [
        f"The interface of {files.library.name}, which corundum wrote. Its weights are in {files.weights.name}.",
        f"It has code for {', '.join(targets)}.",
        *signature.lines(),
    ]
    return _HEADER.substitute(
        about="\n".join(f" * {_commented(line)}" for line in about),
        dtypes="\n".join(f"    CORUNDUM_{dtype.name.upper()} = {number}," for dtype, number in DTYPE_NUMBERS.items()),
        model=files.prefix,
        inputs=len(signature.inputs),
        outputs=len(signature.outputs),
        **{status.name: int(status) for status in Status},
    )


_HEADER = Template("""\
/*
$about
 */
#ifndef CORUNDUM_LIBRARY_${model}_H
#define CORUNDUM_LIBRARY_${model}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef CORUNDUM_INTERFACE_1 /* The headers of several models may be included together. */
#define CORUNDUM_INTERFACE_1

enum corundum_status {
    CORUNDUM_OK = $OK,
    CORUNDUM_BAD_ARGUMENT = $BAD_ARGUMENT, /* A null pointer, or a count or an index that is out of range. */
    CORUNDUM_BAD_CPU = $BAD_CPU,      /* The library has no code for this CPU. */
    CORUNDUM_BAD_WEIGHTS = $BAD_WEIGHTS,  /* The file cannot be read, is damaged, or is another library's. */
    CORUNDUM_BAD_SHAPE = $BAD_SHAPE,    /* An input has the wrong dtype or shape. */
    CORUNDUM_BAD_VALUE = $BAD_VALUE,    /* An input holds a value that the model refuses, such as an index. */
    CORUNDUM_NO_MEMORY = $NO_MEMORY,
    CORUNDUM_BUSY = $BUSY          /* Another thread is running this context. It sets no message. */
};

enum corundum_dtype { /* Numbered as in ONNX. A bool takes a byte. */
$dtypes
};

typedef struct {
    const void *data; /* Row-major, with no gaps. */
    int32_t dtype;
    int32_t rank;
    const int64_t *shape;
} corundum_tensor;

typedef struct {
    const char *name;            /* UTF-8. */
    int32_t dtype;
    int32_t rank;                /* -1 for an output whose rank varies. */
    const int64_t *shape;        /* -1 for a length that varies. */
    const int64_t *least, *most; /* The limits of an input's lengths. They are null for an output. */
    int64_t element_bytes;
} corundum_info;

#endif

enum { ${model}_inputs = $inputs, ${model}_outputs = $outputs };

/* The memory and the threads of one run at a time. Any number of contexts may run side by side. */
typedef struct ${model}_context ${model}_context;

/* Check and map the weights. A run uses `threads` threads, the caller's among them; 0 is one for each allowed CPU.
 * Even if it fails, it sets `*context`, which holds the message and must be closed. */
int ${model}_open(const char *weights, int threads, ${model}_context **context);

/* Describe an input or an output. What `info` points to lasts for as long as the library is loaded. */
int ${model}_input(int index, corundum_info *info);
int ${model}_output(int index, corundum_info *info);

/* Read the inputs, and fill in the outputs. Their memory is the context's, until its next run, which may take them as
 * inputs. After an error the context can run again. */
int ${model}_run(${model}_context *context, const corundum_tensor *inputs, int input_count,
    corundum_tensor *outputs, int output_count);

/* Why the context's latest open or run failed, or "" if it did not. */
const char *${model}_error(const ${model}_context *context);

/* The target whose code the context runs, such as "avx2", or "" if there is none. */
const char *${model}_target(const ${model}_context *context);

/* End the context's threads and free its memory. The context may be null. */
void ${model}_close(${model}_context *context);

#ifdef __cplusplus
}
#endif

#endif
""")
