"""The real tensorflow-datasets builders and the real download code, on archives served from this machine."""

import functools
import hashlib
import http.server
import socket
import sys
import threading
import zipfile
from types import SimpleNamespace

import pytest
import tensorflow_datasets as tfds

from nli_jax import InputError, Pair, read_pairs
from nli_jax.data import downloads, glove
from nli_jax.training.config import load_config
from nli_jax.training.data import read_data

HEADER = "gold_label\tbinary1\tbinary2\tparse1\tparse2\tsentence1\tsentence2\n"
LABELS = ("entailment", "neutral", "contradiction", None)


def pairs_of(split):
    return [Pair(f'"Premise {n} of {split}.', f"Hypothèse {n}.", LABELS[n % 4]) for n in range(12)]


def table(split):
    return HEADER + "".join(f"{p.label or '-'}\t\t\t\t\t{p.premise}\t{p.hypothesis}\n" for p in pairs_of(split))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Publishes zip archives on loopback, and gives the test empty caches."""
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()

        def publish(name, files):
            with zipfile.ZipFile(tmp_path / name, "w") as archive:
                for member, text in files.items():
                    archive.writestr(member, text)
            return hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()

        yield SimpleNamespace(url=f"http://127.0.0.1:{running.server_port}", publish=publish, folder=tmp_path)
        running.shutdown()


def point_builder_at(monkeypatch, dataset, url, checksum):
    monkeypatch.setattr(tfds.builder_cls(dataset), "url_infos", {url: SimpleNamespace(checksum=checksum)})


def test_snli_through_its_builder_and_then_from_the_cache(server, monkeypatch, cli):
    for module in ("array_record", "array_record.python"):  # it installs only on Linux
        monkeypatch.setitem(sys.modules, module, None)
    files = {f"snli_1.0/snli_1.0_{split}.txt": table(split) for split in ("train", "dev", "test")}
    point_builder_at(monkeypatch, "snli", f"{server.url}/snli.zip", server.publish("snli.zip", files))
    assert len(cli("pairs", "--data", "tfds:snli/test", "--rules", "R2").rows) == 24
    assert (server.folder / "tfds" / "snli").is_dir()
    (server.folder / "snli.zip").unlink()
    assert set(read_pairs("tfds:snli/validation")) == set(pairs_of("dev"))
    assert read_pairs("tfds:snli/train[:5]") == read_pairs("tfds:snli/train", limit=5)
    assert read_pairs("tfds:snli/train[3:7]") == read_pairs("tfds:snli/train")[3:7]
    for name, message in (("snli/dev", "is not one of tfds:snli/train"), ("snli/train[x]", "the slice")):
        with pytest.raises(InputError, match=message):
            read_pairs(f"tfds:{name}")


def test_data_that_was_prepared_as_array_records_still_opens(server, monkeypatch):
    files = {f"snli_1.0/snli_1.0_{split}.txt": table(split) for split in ("train", "dev", "test")}
    point_builder_at(monkeypatch, "snli", f"{server.url}/snli.zip", server.publish("snli.zip", files))
    as_parquet = read_pairs("tfds:snli/train[3:7]")
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(server.folder / "earlier"))
    with monkeypatch.context() as earlier:
        earlier.setattr("nli_jax.data.tfds._FORMAT", "array_record")
        read_pairs("tfds:snli/test")
    assert read_pairs("tfds:snli/train[3:7]") == as_parquet
    assert not list((server.folder / "earlier").rglob("*.parquet*"))


def test_multinli_is_split_as_in_the_paper(server, monkeypatch):
    files = {
        f"multinli_1.0/multinli_1.0_{split}.txt": table(split) for split in ("train", "dev_matched", "dev_mismatched")
    }
    point_builder_at(monkeypatch, "multi_nli", f"{server.url}/mnli.zip", server.publish("mnli.zip", files))
    sources = {"data.train": "tfds:multi_nli/train", "data.test": "tfds:multi_nli/validation_matched"}
    data, again = (read_data((load_config(sources | {"data.dev_from_train": 3, "seed": seed})).data) for seed in (0, 1))
    assert (len(data.train), len(data.dev), data.dev) == (6, 3, again.dev)
    assert set(data.train + data.dev) == {pair for pair in pairs_of("train") if pair.label}
    assert set(data.test) == {pair for pair in pairs_of("dev_matched") if pair.label}


def test_glove_is_fetched_by_name_checked_and_cached(server, monkeypatch):
    checksum = server.publish("glove.6B.zip", {"glove.6B.50d.txt": "a 1 2\n", "glove.6B.100d.txt": "b 3 4\n"})
    monkeypatch.setattr(glove, "URL", server.url)
    with pytest.raises(InputError, match="does not have its published checksum"):
        glove.vector_file("glove.6B.50d", "")
    monkeypatch.setitem(glove.ARCHIVES, "glove.6B.zip", checksum)
    assert glove.vector_file("glove.6B.50d", "").read_text() == "a 1 2\n"
    (server.folder / "glove.6B.zip").unlink()
    assert glove.vector_file("glove.6B.100d", "").read_text() == "b 3 4\n"


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_without_a_network_it_says_how_to_pass_a_file(server, monkeypatch, cli, listening):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        if listening:
            unanswered.listen()
        point_builder_at(monkeypatch, "snli", f"http://127.0.0.1:{unanswered.getsockname()[1]}/snli.zip", "0" * 64)
        assert "give the path of a JSON Lines, CSV or TSV file" in cli("pairs", "--data", "tfds:snli/test").error
