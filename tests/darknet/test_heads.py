import numpy as np
import pytest

import corundum as cr
from corundum import darknet
from corundum.darknet.images import fit_image
from darknet_files import NAMES, assert_close, recorded, written

DETECTORS = [name for name in NAMES if "yolo" in name]


def corners(rows):
    return np.concatenate([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)


def ranked(rows):
    """Corners, score and class of every score above zero, best first."""
    chosen, labels = np.nonzero(rows[:, 5:])
    table = np.column_stack([corners(rows[chosen]), rows[chosen, 5 + labels], labels])
    return table[np.argsort(-table[:, 4])]


@pytest.mark.parametrize("name", DETECTORS)
def test_boxes_match_darknet_before_and_after_suppression(name):
    network, record = recorded(name)
    threshold, fit = float(record["thresh"]), "letterbox" if record["letterbox"] else "stretch"
    resized = fit_image(record["image"], network.input_shape, fit).resized
    x, extent = cr.asarray(record["x"]), cr.asarray(np.divide(resized, network.input_shape[1:])[::-1], dtype=cr.float32)
    for key, overlap in ("boxes", None), ("boxes_nms", float(record["nms_thresh"])):
        with cr.no_grad():
            rows = np.asarray(network.boxes(x, threshold, overlap, extent))[0]
        assert_close(rows[rows[:, 4] > threshold], record[key])


@pytest.mark.parametrize("name", DETECTORS)
def test_detect_goes_from_the_image_to_darknets_boxes(name):
    network, record = recorded(name)
    assert_close(network.prepare(record["image"]), record["x"][0])
    boxes, scores, labels = network.detect(record["image"], float(record["thresh"]))
    height, width = record["image"].shape[1:]
    assert_close(np.column_stack([boxes / ([width, height] * 2), scores, labels]), ranked(record["boxes_nms"]))


def test_an_image_may_hold_nothing():
    network, record = recorded("pj_yolov2_style")
    assert [part.shape for part in network.detect(record["image"], 1.0)] == [(0, 4), (0,), (0,)]


def test_best_boxes_have_a_fixed_shape():
    network, record = recorded("ab_yolov4_style")
    want = ranked(record["boxes_nms"])
    with cr.no_grad():
        best = np.asarray(network.best_boxes(cr.asarray(record["x"]), 0.5, limit=len(want) + 3))
    assert_close(best[0], np.pad(want, [(0, 3), (0, 0)]))


@pytest.mark.parametrize("kind", ["default", "greedynms"])
def test_the_best_boxes_are_the_best_of_all_survivors(kind, tmp_path):
    head = f"[yolo] anchors=3,3 classes=3 nms_kind={kind}"
    network = darknet.load(written(tmp_path, f"[net] width=9 height=9 channels=8 {head}"))
    x = cr.asarray(np.random.default_rng(0).normal(size=(2, 8, 9, 9)).astype(np.float32) / 2)
    want = np.stack([ranked(rows)[:20] for rows in np.asarray(network.boxes(x, 0.01, 0.1))])
    assert_close(np.asarray(network.best_boxes(x, 0.01, 0.1, limit=20)), want)


@pytest.mark.parametrize(("point", "shift"), [("center", 0), ("left_top", 0.5), ("right_bottom", -0.5)])
def test_a_gaussian_head_lowers_scores_by_its_uncertainty(point, shift, tmp_path):
    """The formulas are those of the fork's gaussian_yolo_layer.c."""
    head = f"[Gaussian_yolo] mask=1 num=2 anchors=9,9,3,5 classes=2 scale_x_y=1.5 yolo_point={point}"
    network = darknet.load(written(tmp_path, f"[net] width=2 height=1 channels=11 {head}"))
    raw = np.random.default_rng(0).normal(size=(11, 2)).astype(np.float32)
    squashed = 1 / (1 + np.exp(-raw))
    sizes = np.exp(raw[[4, 6]]) * [[3 / 2], [5 / 1]]
    centres = (squashed[[0, 2]] * 1.5 - 0.25 + [[0, 1], [0, 0]]) / [[2], [1]] + shift * sizes
    scores = squashed[8] * squashed[9:] * (1 - squashed[[1, 3, 5, 7]].mean(0))
    rows = network.boxes(cr.asarray(raw[None, :, None]), 0, None)
    assert_close(np.asarray(rows)[0].T, np.concatenate([centres, sizes, squashed[8:9], scores]))
    assert network.fork == "alexeyab"
