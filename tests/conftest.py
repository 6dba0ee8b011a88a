import json
import logging
import os
import shutil
from pathlib import Path

import huggingface_hub.constants
import jax
import pytest
from hypothesis import settings

from nli_jax.cli.main import main
from nli_jax.runtime.compilation_cache import keep_compilations
from tests.support import ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a test may not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """The same for all of pytest's workers."""
    folder = tmp_path_factory.getbasetemp()
    return folder if worker_id == "master" else folder.parent


@pytest.fixture(scope="session", autouse=True)
def private_cache(common_folder):
    """Compilations are shared among the tests' processes; the user's own cache and stanza models are not touched."""
    cache = common_folder / "cache"
    os.environ.setdefault("HF_HOME", huggingface_hub.constants.HF_HOME)  # downloads are kept from run to run
    os.environ.update(XDG_CACHE_HOME=str(cache), STANZA_RESOURCES_DIR=str(cache / "no stanza models"))
    keep_compilations()


def pytest_configure(config):
    """The tests' networks are tiny, so most of their time goes to compiling. The long tests compile as users do."""
    if config.option.markexpr == "not long":
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        jax.config.update("jax_disable_most_optimizations", True)
        if jax.__version_info__ < (0, 11):  # XLA stops at a flag that it does not know
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # each worker has one core


@pytest.fixture
def full_size():
    """For published networks, which would run too slowly unoptimised."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def library_logging():
    """Undoes the command's logging set-up, so that `caplog` sees the library's warnings."""
    log = logging.getLogger("nli_jax")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def no_masked_model(request, monkeypatch):
    """The default is half a gigabyte. Few tests fetch it: other attacks name one, or go without."""
    if not request.node.get_closest_marker("long"):
        monkeypatch.setattr("nli_jax.search.kinds.DEFAULT_MLM", str(ROOT / "tests" / "no masked model"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("NLI_JAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"needs the public data sets, and {folder} does not exist; set NLI_JAX_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of tiny_config.py. It is stored, as training it gives another model on each kind of processor."""
    return shutil.copytree(ROOT / "tests" / "stored" / "tiny-run", tmp_path_factory.mktemp("runs") / "tiny")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests.pretrained import save_classifier

    return save_classifier(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""

    class Result:
        def __init__(self, *arguments):
            capsys.readouterr()
            try:
                self.status = main([str(argument) for argument in arguments])
            except SystemExit as exit_:
                self.status = exit_.code
            self.out, self.err = capsys.readouterr()

        @property
        def rows(self):
            assert self.status == 0, self.err
            return [json.loads(line) for line in self.out.splitlines()]

        @property
        def error(self):
            assert self.status == 2
            assert "Traceback" not in self.err
            return self.err.splitlines()[-1]

    return Result
