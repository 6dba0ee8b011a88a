"""Runs a Llama model in llama.cpp's server, as a peer. The program `llama-server` must be on the PATH."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import numpy as np

from nli_jax.runtime import devices

_SLOTS = 8
"""How many prompts the server decodes together. Each slot keeps the keys and values of its last prompt's prefix."""
_START_SECONDS = 120


@contextmanager
def serving(network: Any, tokenizer: Any, precision: str) -> Iterator[Callable[..., np.ndarray]]:
    """Serves a `transformers` model on this machine.

    Yields:
        A function from prompts, as token ids, and the ids of the answers' tokens to the answers' probabilities.
    """
    with TemporaryDirectory() as folder, socket.socket() as free:
        _write_gguf(path := Path(folder, "model.gguf"), network, tokenizer, precision)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        flags = {"model": path, "host": "127.0.0.1", "port": port, "parallel": _SLOTS, "ctx-size": 512 * _SLOTS}
        flags |= {"threads": devices.usable_cores(), "cache-ram": 0}
        command = ["llama-server", *(word for name, value in flags.items() for word in (f"--{name}", str(value)))]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client:
                _wait_until_ready(client)
                yield lambda prompts, answers: _probabilities(client, prompts, answers)
        finally:
            server.terminate()
            server.wait()


def _wait_until_ready(client: httpx2.Client) -> None:
    for _ in range(_START_SECONDS):
        with suppress(httpx2.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(1)
    raise TimeoutError("llama-server did not start")


def _probabilities(client: httpx2.Client, prompts: Sequence[list[int]], answers: Sequence[int]) -> np.ndarray:
    """An equal bias on the answers' tokens makes them the likeliest, and leaves their odds as they were."""
    request = {"prompt": prompts, "n_predict": 1, "cache_prompt": True, "samplers": ["top_k"], "top_k": len(answers)}
    request |= {"logit_bias": [[token, 50] for token in answers], "n_probs": len(answers), "post_sampling_probs": True}
    replies = sorted(
        client.post("/completion", json=request).raise_for_status().json(), key=lambda reply: reply["index"]
    )
    by_token = (
        {top["id"]: top["prob"] for top in reply["completion_probabilities"][0]["top_probs"]} for reply in replies
    )
    return np.array([[probabilities.get(token, 0.0) for token in answers] for probabilities in by_token])


def _write_gguf(path: Path, network: Any, tokenizer: Any, precision: str) -> None:
    """Writes a Llama model that has a byte-level tokenizer, such as SmolLM2, in llama.cpp's format."""
    import gguf

    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(merge) for merge in merges])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    matrix_type = gguf.GGMLQuantizationType.BF16 if precision == "bfloat16" else gguf.GGMLQuantizationType.F32
    for name, tensor in network.named_parameters():
        array = tensor.detach().float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates adjacent dimensions of a head
            array = array.reshape(-1, 2, config.head_dim // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = matrix_type if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(str(names.get_name(name, (".weight",))), gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
