import io
import shutil
import tarfile
import zipfile

import pytest

import corundum as cr
from corundum import mxnet as mx
from corundum.mxnet.files import archives
from mxnet_models import MODELS

GRAPH, WEIGHTS = (MODELS / "lenet-symbol.json").read_bytes(), (MODELS / "lenet-0000.params").read_bytes()
SAGEMAKER = {
    "./model-symbol.json": GRAPH,
    "./._model-symbol.json": b"\0\5",
    "./model-0000.params": WEIGHTS,
    "./model-shapes.json": b'[{"name": "data", "shape": [4, 1, 28, 28]}]',
}


def archive(folder, members):
    with tarfile.open(folder / "model.tar.gz", "w:gz") as file:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            file.addfile(member, io.BytesIO(content))
    return folder / "model.tar.gz"


def test_an_archive_is_read_without_being_extracted(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    network = mx.load(archive(inner, SAGEMAKER | {"../escaped.json": b"{}"}))
    assert network.input_shapes == {"data": (4, 1, 28, 28)}
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "model.tar.gz"]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["model", "model.tar (1).gz", "MODEL.TAR.GZ", "lenet.zip", "lenet.mar"])
def test_an_archive_is_known_by_its_content(name, tmp_path):
    (tmp_path / name).write_bytes(zipped(SAGEMAKER) if "lenet" in name else archive(tmp_path, SAGEMAKER).read_bytes())
    assert mx.load(tmp_path / name).input_shapes == {"data": (4, 1, 28, 28)}


@pytest.mark.parametrize("names", [("mx-mod-symbol.json", "mx-mod-0000.params"), ("symbol.json", "params")], ids=str)
def test_sagemakers_own_algorithms_put_a_zip_in_the_tar(names, tmp_path):
    inner = zipped({names[0]: GRAPH, names[1]: WEIGHTS})
    assert mx.load(archive(tmp_path, {"model_algo-1": inner})).fc2_bias.shape == (10,)


def test_the_shapes_may_have_another_prefix_than_the_graph(tmp_path):
    members = {name.replace("model-sy", "a-sy").replace("model-0", "a-0"): x for name, x in SAGEMAKER.items()}
    assert mx.load(archive(tmp_path, members)).input_shapes == {"data": (4, 1, 28, 28)}


def test_a_damaged_zip_is_refused(tmp_path):
    content, path = zipped(SAGEMAKER), tmp_path / "model.zip"
    middle = len(content) // 2
    for damaged in (content[:4], content[:-30], content[:middle] + b"\0" * 9 + content[middle + 9 :]):
        path.write_bytes(damaged)
        with pytest.raises(cr.FormatError, match="model.zip cannot be read"):
            mx.load(path)


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    with pytest.raises(cr.FormatError, match="has no weights for model-symbol.json"):
        mx.load(archive(tmp_path, SAGEMAKER | {"./model-0000.params": str(MODELS / "lenet-0000.params")}))


@pytest.mark.parametrize("limit", ["ARCHIVE_MEMBERS", "ARCHIVE_JSON_BYTES"])
def test_an_archive_has_limits(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, limit, 3)
    with pytest.raises(cr.FormatError, match="too large|larger than"):
        mx.load(archive(tmp_path, SAGEMAKER))


def claiming(folder, headers):
    """A tar of a few blocks, whose weights have these extended headers."""
    with tarfile.open(folder / "model.tar", "w") as file:
        member = tarfile.TarInfo("model-0000.params")
        member.pax_headers = headers
        file.addfile(member)
    return folder / "model.tar"


@pytest.mark.parametrize(
    ("headers", "message"),
    [({"GNU.sparse.map": "0,0", "GNU.sparse.size": str(2**30)}, "too large"), ({"size": "-1024"}, "cannot be read")],
    ids=["holes", "negative"],
)
def test_a_small_archive_cannot_fill_the_memory(headers, message, tmp_path):
    with pytest.raises(cr.FormatError, match=message):
        mx.load(claiming(tmp_path, headers))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_that_would_unpack_without_a_limit_is_refused(method, tmp_path):
    (tmp_path / "model.zip").write_bytes(zipped(SAGEMAKER, method))
    with pytest.raises(cr.FormatError, match="only deflate is read"):
        mx.load(tmp_path / "model.zip")


def test_a_member_without_a_name_is_passed_over(tmp_path):
    (tmp_path / "model.zip").write_bytes(zipped(SAGEMAKER | {"?x": b""}).replace(b"?x", b"\0x"))
    assert mx.load(tmp_path / "model.zip").fc2_bias.shape == (10,)


def test_a_damaged_archive_is_refused(tmp_path):
    path = archive(tmp_path, SAGEMAKER)
    content, middle = path.read_bytes(), path.stat().st_size // 2
    flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    for damaged in (b"", content[:20], content[:middle], content[:-4], flipped):
        path.write_bytes(damaged)
        with pytest.raises(cr.FormatError, match="model.tar.gz cannot be read"):
            mx.load(path)


@pytest.mark.parametrize("given", ["net", "net-symbol.json", "net-0010.params", ""])
def test_each_way_to_name_a_checkpoint_finds_the_latest_epoch(given, tmp_path):
    for name, content in {"net-symbol.json": GRAPH, "net-0009.params": b"", "net-0010.params": WEIGHTS}.items():
        (tmp_path / name).write_bytes(content)
    assert mx.load(tmp_path / given).fc2_bias.shape == (10,)


def test_an_epoch_or_a_file_of_weights_can_be_chosen(tmp_path):
    shutil.copy(MODELS / "lenet-symbol.json", tmp_path)
    assert mx.load(tmp_path / "lenet", MODELS / "lenet-0000.params").fc2_bias.shape == (10,)
    with pytest.raises(cr.FormatError, match="such as lenet-0003.params"):
        mx.load(MODELS / "lenet", epoch=3)
    with pytest.raises(cr.FormatError, match="fcn-0000.params.*also needs conv0_weight"):
        mx.load(MODELS / "lenet", MODELS / "fcn-0000.params")


def test_weights_without_a_graph_are_told_what_is_missing(tmp_path):
    weights, prefix = shutil.copy(MODELS / "lenet-0000.params", tmp_path), tmp_path / "lenet"
    for attempt in (lambda: mx.load(weights), lambda: mx.load(prefix), lambda: mx.model.load_checkpoint(prefix, 0)):
        with pytest.raises(cr.FormatError, match=r"only weights.*lenet-symbol.json, is missing.*export"):
            attempt()
    with pytest.raises(cr.FormatError, match="holds arrays, not a graph"):
        mx.sym.load(weights)
