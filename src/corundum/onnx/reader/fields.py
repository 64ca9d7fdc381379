"""The numbers of the fields in `onnx.proto`."""

NAME = 1
"""Of an attribute, a function, an input or an output."""


class ModelProto:
    GRAPH, OPSETS, METADATA, FUNCTIONS = 7, 8, 14, 25


class GraphProto:
    NODES, TENSORS, INPUTS, OUTPUTS, SPARSE = 1, 5, 11, 12, 15


class NodeProto:
    INPUTS, OUTPUTS, NAME, TYPE, ATTRIBUTES, DOMAIN, OVERLOAD = 1, 2, 3, 4, 5, 7, 8


class FunctionProto:
    INPUTS, OUTPUTS, NODES, OPSETS, DOMAIN, DEFAULTS, OVERLOAD = 4, 5, 7, 9, 10, 11, 13


class AttributeProto:
    FLOAT, INT, TEXT, TENSOR, GRAPH, FLOATS, INTS, TEXTS, TYPE, REFERENCE = 2, 3, 4, 5, 6, 7, 8, 9, 20, 21


class TensorProto:
    DIMS, TYPE, FLOATS, INT32S, INT64S, NAME, RAW, DOUBLES, UINT64S = 1, 2, 4, 5, 7, 8, 9, 10, 11
    DESCRIPTION, EXTERNAL, IS_EXTERNAL = 12, 13, 14
