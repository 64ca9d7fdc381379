import numpy as np
import pytest

import corundum as cr
from corundum import vision
from corundum.primitives.vision.suppression import Suppress
from graphs import compiled, planned
from nn.checks import assert_close, assert_follows, draw


def corners(*shape, seed=0):
    generator = np.random.default_rng(seed)
    centres, halves = generator.uniform(0, 1, (*shape, 2)), generator.uniform(0.05, 0.3, (*shape, 2))
    return np.concatenate([centres - halves, centres + halves], -1)


def overlap(a, b, power=None):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    iou = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    if power is None:
        return iou
    distance = np.hypot(a[0] + a[2] - b[0] - b[2], a[1] + a[3] - b[1] - b[3]) / 2
    diagonal = np.hypot(max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1]))
    return iou - (distance / diagonal) ** (2 * power)


def greedy(boxes, scores, labels, top_k, power):
    candidates = sorted((i for i, score in enumerate(scores) if score > 0.2), key=lambda i: -scores[i])[:top_k]
    survivors = []
    for i in candidates:
        if not any(labels[i] == labels[j] and overlap(boxes[i], boxes[j], power) > 0.3 for j in survivors):
            survivors.append(i)
    return survivors, candidates


def test_formats():
    forms = {"xyxy": [1.0, 2, 5, 8], "xywh": [1.0, 2, 4, 6], "cxcywh": [3.0, 5, 4, 6]}
    for source, box in forms.items():
        assert {target: vision.box_convert(cr.asarray(box), source, target).tolist() for target in forms} == forms
    assert vision.box_area(cr.asarray(forms["xyxy"])).item() == 24


def test_iou():
    def reference(first, second):
        return np.array([[overlap(a, b) for b in second] for a in first])

    assert_follows(vision.box_iou, reference, corners(5), corners(7, seed=1))
    assert vision.box_iou(cr.zeros((1, 4)), cr.zeros((1, 4))).tolist() == [[0]]


def test_offsets_from_anchors():
    anchors, scales = cr.asarray([[0.0, 0, 4, 2]], dtype=cr.float64), (0.1, 0.1, 0.5, 0.5)
    offsets = cr.asarray(np.array([[5, -10, 2 * np.log(2), 0]]))
    assert_close(vision.decode_boxes(offsets, anchors, scales=scales), [[0, -2, 8, 0]])
    assert_close(vision.decode_boxes(offsets, anchors, scales=scales, largest_log=0), [[2, -2, 6, 0]])
    boxes = corners(3)
    assert_close(
        vision.decode_boxes(vision.encode_boxes(cr.asarray(boxes), anchors, scales=scales), anchors, scales=scales),
        boxes,
    )


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(("labelled", "top_k", "power"), [(False, None, None), (True, 37, None), (False, 500, 0.6)])
def test_suppression(labelled, top_k, power, native):
    generator = np.random.default_rng(1)
    boxes, scores = corners(2, 90), generator.uniform(0, 1, (2, 3, 90)).round(1)  # With many ties.
    scores[0, 1], scores[1, 0, ::4], labels = 0, np.nan, generator.integers(0, 3 if labelled else 1, (2, 90))

    def function(boxes, scores, labels):
        options = {"labels": labels if labelled else None, "top_k": top_k, "distance_power": power}
        return vision.suppress(boxes, scores, 0.3, score_threshold=0.2, **options)

    results = (cr.compile(function) if native else function)(*map(cr.asarray, (boxes, scores, labels)))
    kept, *lists = map(np.asarray, results)
    for row in np.ndindex(2, 3):
        expected = greedy(boxes[row[0]], scores[row], labels[row[0]], top_k, power)
        assert np.flatnonzero(kept[row]).tolist() == sorted(expected[0])
        for found, wanted in zip(lists, expected, strict=True):
            assert found[row].tolist() == wanted + [-1] * (min(top_k or 90, 90) - len(wanted))


def test_suppression_is_no_host_step_and_reads_any_layout():
    boxes, scores = corners(1, 50), draw(1, 4, 50)
    function = Suppress(0.4, 50).outputs
    assert not planned(function, boxes, scores)[0].host_steps
    for found, expected in zip(
        compiled(function, np.asfortranarray(boxes), np.asfortranarray(scores)),
        function(cr.asarray(boxes), cr.asarray(scores)),
        strict=True,
    ):
        np.testing.assert_array_equal(found, expected)


def test_nms():
    boxes = cr.asarray([[0.0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [0, 0, 2, 2.1]])
    scores = cr.asarray([0.8, 0.7, 0.1, 0.9])
    assert vision.nms(boxes[:3], scores[:3], 0.5).tolist() == [0, 1, 2]  # An overlap of just the threshold stays.
    assert vision.nms(boxes, scores, 0.4).tolist() == [3, 2]
    assert vision.batched_nms(boxes, scores, cr.asarray([0, 1, 0, 0]), 0.4).tolist() == [3, 1, 2]
    assert vision.nms(boxes[:0], scores[:0], 0.4).tolist() == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vision.suppress(cr.ones((3, 4)), cr.ones(2), 0.5), r"scores \[\.\.\., n\]"),
        (lambda: vision.suppress(cr.ones((3, 4)), cr.ones(3), 0.5, labels=cr.ones(3)), "labels must be integers"),
        (lambda: vision.box_iou(cr.ones((3, 5)), cr.ones((3, 4))), "four numbers"),
        (lambda: vision.box_convert(cr.ones(4), "xyxy", "centre"), "out_fmt must be one of"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
