import pytest

import corundum as cr
from corundum import darknet
from darknet_files import NET, RECORDINGS, written

CLEAN = "[net]\nwidth=6\nheight=4\nchannels=4\n[convolutional]\nfilters=3\nactivation=leaky\n[route]\nlayers=-1,0\n"
HABITS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mark": "\ufeff" + CLEAN,
    "blanks": CLEAN.replace("=", " \t=\u00a0").replace(",", ", ").replace("\n", " \n\n\t"),
    "comments": "; größe\n" + CLEAN.replace("\n", " # a=1, 2\n"),
    "alias": CLEAN.replace("convolutional", "conv"),
    "empty value": CLEAN.replace("filters", "filters=\nfilters"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_change_nothing(tmp_path, habit):
    (tmp_path / "net.cfg").write_bytes(HABITS[habit].encode())
    assert darknet.load(tmp_path / "net.cfg").cfg.split() == CLEAN.split()


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(tmp_path, encoding):
    (tmp_path / "net.cfg").write_text(HABITS["comments"], encoding)
    assert darknet.load(tmp_path / "net.cfg").cfg.split() == CLEAN.split()


def test_the_first_of_two_keys_wins(tmp_path):
    with pytest.warns(UserWarning, match="line 7: filters is repeated.* line 6"):
        assert darknet.load(written(tmp_path, f"{NET} [conv] filters=2 filters=5")).summary[0].shape == (2, 4, 6)


FAULTS = {
    "width=3 [net]": "line 1: .*before any section",
    "[conv] [net]": "line 1: .*begins with",
    "[net] width=3 [conv]": "line 1: .*needs width, height and channels",
    "[net] width=99999 height=99999 channels=3 [conv]": "line 1: .*too large",
    "[net] inputs=600000000 [region] classes=1 num=100000000": "line 3: .*anchors, and the limit is 1024",
    "": "no sections",
    NET: "line 1: .*no layer",
}
LAYER_FAULTS = {
    "[crnn]": r"line 5: \[crnn\] is not a supported",
    "[conv": "line 5: .*neither",
    "[conv] activation=leeky": "line 6: .*leeky.*leaky",
    "[conv] filters=many": "line 6: .*not a number",
    "[conv] filters=nan": "line 6: .*finite",
    "[conv] filters=2.5": "line 6: .*whole",
    "[conv] filters=0": "line 6: .*at least 1",
    "[conv] filters=99999999999": "line 6: .*too large",
    "[conv] filters=3 groups=2": "line 7: .*must divide",
    "[conv] size=5": "line 6: .*larger than its input",
    "[conv] size=99999 pad=1": "line 5: .*too large",
    "[conv] xnor=1": "line 6: .*not supported",
    "[conv] share_index=0": "line 6: .*not supported",
    "[conv] dontload=1": "line 6: .*not supported",
    "[conn] output=20000 [conn] output=30000 [conn] output=20000": "line 9: .*too large",
    "[upsample] stride=99999": "line 5: .*too large",
    "[upsample] scale=0,5": "line 6: .*one number",
    "[max] size=2 padding=4": "line 7: .*nothing but padding",
    "[conv] [route]": "line 6: .*needs layers=",
    "[conv] [route] layers=-2": "line 7: .*no layer -2",
    "[conv] [route] layers=0,1": "line 7: .*no layer 1",
    "[conv] [max] stride=2 [route] layers=0,1": "line 9: .*cannot be joined",
    "[conv] [route] layers=0 group_id=1": "line 8: .*less than groups",
    "[conv] [upsample] [shortcut] from=0": "line 8: .*cannot be added",
    "[conv] [shortcut] from=0 weights_type=per_channel": "line 8: .*not supported",
    "[conv] [conv] [scale_channels] from=0": "line 8: .*1 x 1 x 1 factors",
    "[reorg] stride=4": "line 6: .*must divide",
    "[softmax] tree=9k.tree": "line 6: .*not supported",
    "[yolo] classes=2": "line 5: .*7 channels.*gives 4",
    "[region] num=2000000000": "line 5: .*channels",
    "[conv] filters=6 [yolo] classes=1 mask=1": "line 9: .*num=1",
    "[conv] filters=6 [yolo] classes=1 anchors=3": "line 9: .*no width and height",
}
FAULTS |= {f"{NET} {words}": message for words, message in LAYER_FAULTS.items()}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_names_its_line(tmp_path, words):
    with pytest.raises(cr.FormatError, match=FAULTS[words]):
        darknet.load(written(tmp_path, words))


def test_the_layers_have_a_limit(tmp_path):
    with pytest.raises(cr.FormatError, match="line 2005: .*the limit is 2000"):
        darknet.load(written(tmp_path, NET + " [lstm]" * 100_000))


def test_weights_are_no_cfg():
    with pytest.raises(cr.FormatError, match=r"pj_gru.weights.* (is binary|not text)"):
        darknet.load(RECORDINGS / "pj_gru.weights")


@pytest.mark.parametrize(("words", "fork"), [("output=3", "pjreddie"), ("output=3 hidden=4", "alexeyab")])
def test_without_weights_the_keys_tell_the_fork(tmp_path, words, fork):
    assert darknet.load(written(tmp_path, f"[net] inputs=2 [rnn] {words}")).fork == fork
