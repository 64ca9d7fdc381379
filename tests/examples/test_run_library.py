import numpy as np
import pytest

from libraries import ARM, Encoder, build_example, export_encoder, needs, run, runs_libraries, tokens

pytestmark = [runs_libraries, needs("cc")]


def build(folder, name, compiler="cc", **options):
    return build_example(export_encoder(folder / name, **options), tokens(3, 8), compiler)


def assert_right(result, *targets):
    takes, runs, gives, numbers = result.stdout.splitlines()
    assert (takes, gives) == ("takes tokens 3..4 8", "gives scores 3 8 4")
    assert runs.split()[1] in targets
    np.testing.assert_allclose(np.array(numbers.split(), float), Encoder().expected(tokens(3, 8)).ravel(), atol=1e-5)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    return build(tmp_path_factory.mktemp("example"), "libmodel.so")


def test_it_runs_a_shared_library_and_shows_its_errors(command):
    assert_right(run(*command, env={}), "avx2", "avx512")
    result = run(*command[:2], "2,12", command[3], check=False)
    assert result.returncode == 1
    assert "the library takes 3 to 4" in result.stderr


def test_it_links_with_an_object_file(tmp_path):
    assert_right(run(*build(tmp_path, "libmodel.o")), "avx2", "avx512")


@needs("qemu-x86_64")
def test_a_cpu_needs_every_feature_of_a_target(command):
    assert_right(run("qemu-x86_64", "-cpu", "Haswell", *command), "avx2")
    for cpu in ("Nehalem", "Haswell,-fma", "Haswell,-movbe", "Haswell,-xsave"):
        result = run("qemu-x86_64", "-cpu", cpu, *command, check=False)
        assert result.returncode == 1
        assert "This CPU cannot run the library, which has code for avx512, avx2." in result.stderr


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
@pytest.mark.parametrize("name", ["libmodel.so", "libmodel.o"])
def test_it_runs_on_aarch64(tmp_path, name):
    assert_right(
        run(*ARM, "-cpu", "cortex-a53", *build(tmp_path, name, "aarch64-linux-gnu-gcc", target="aarch64")), "aarch64"
    )
