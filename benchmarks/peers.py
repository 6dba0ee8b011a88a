"""Our networks in PyTorch, with the same weights, written as a careful user of that library would."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, relu
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from nli_jax.checkpoints.networks import Networks
from nli_jax.data.pairs import Pair
from nli_jax.models.lm.lstm import UNKNOWN
from nli_jax.text.encoding import PAD, TextPair, pad
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import BOUNDARY

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 1024 if DEVICE == "cuda" else 128
torch.backends.cudnn.allow_tf32 = False  # its LSTMs would round, which ours do not


def _tensor(array: Any) -> Tensor:
    return torch.tensor(np.asarray(array), device=DEVICE)


def _dense(params: dict[str, Any]) -> Callable[[Tensor], Tensor]:
    weight, bias = _tensor(params["kernel"]).T.contiguous(), _tensor(params["bias"]) if "bias" in params else None
    return lambda x: linear(x, weight, bias)


def _two_layers(params: dict[str, Any]) -> Callable[[Tensor], Tensor]:
    first, second = _dense(params["Dense_0"]), _dense(params["Dense_1"])
    return lambda x: relu(second(relu(first(x), inplace=True)), inplace=True)


def lstm_weights(gates: dict[str, Any], recurrent: Any) -> dict[str, Tensor]:
    """PyTorch puts the candidate before the output gate, and has no built-in bias on the forget gate."""
    size = len(recurrent)
    order = np.arange(4 * size).reshape(4, size)[[0, 1, 3, 2]].flatten()
    ours = {"weight_ih_l0": gates["kernel"], "weight_hh_l0": recurrent, "bias_ih_l0": gates["bias"]}
    weights = {name: torch.tensor(np.asarray(array).T[order]) for name, array in ours.items()}
    return weights | {"bias_hh_l0": torch.tensor([0.0, 1, 0, 0]).repeat_interleave(size)}


def _bilstm(params: dict[str, Any]) -> Callable[[Tensor, Tensor], Tensor]:
    forward, backward = (lstm_weights(params[way], params[f"{way}_recurrent"]) for way in ("forward", "backward"))
    lstm = torch.nn.LSTM(*forward["weight_ih_l0"].shape[1:], len(params["forward_recurrent"]), bidirectional=True)
    lstm.load_state_dict(forward | {f"{name}_reverse": weight for name, weight in backward.items()})
    lstm.to(DEVICE)

    def read(x: Tensor, real: Tensor) -> Tensor:
        packed = pack_padded_sequence(x, real.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(lstm(packed)[0], batch_first=True)[0]

    return read


def _attend(scores: Tensor, p: Tensor, h: Tensor, p_real: Tensor, h_real: Tensor) -> tuple[Tensor, Tensor]:
    for_premise = scores.masked_fill(~h_real[:, None], -torch.inf).softmax(-1) @ h
    return for_premise, scores.mT.masked_fill(~p_real[:, None], -torch.inf).softmax(-1) @ p


def _dam(params: dict[str, Any]) -> Callable[..., Tensor]:
    project, classify = _dense(params["project"]), _dense(params["classify"])
    attend, compare, aggregate = (_two_layers(params[name]) for name in ("attend", "compare", "aggregate"))

    def forward(p: Tensor, h: Tensor, *real: Tensor) -> Tensor:
        p, h = project(p), project(h)
        sides = zip((p, h), _attend(attend(p) @ attend(h).mT, p, h, *real), real, strict=True)
        sums = [(compare(torch.cat([own, other], -1)) * mask[..., None]).sum(1) for own, other, mask in sides]
        return classify(aggregate(torch.cat(sums, -1)))

    return forward


def _esim(params: dict[str, Any]) -> Callable[..., Tensor]:
    encode, compose = _bilstm(params["encode"]), _bilstm(params["compose"])
    project, aggregate, classify = (_dense(params[name]) for name in ("project", "aggregate", "classify"))

    def forward(p: Tensor, h: Tensor, *real: Tensor) -> Tensor:
        p, h, pooled = encode(p, real[0]), encode(h, real[1]), []
        for own, other, mask in zip((p, h), _attend(p @ h.mT, p, h, *real), real, strict=True):
            x = compose(relu(project(torch.cat([own, other, own - other, own * other], -1))), mask)
            pooled += [x.sum(1) / mask.sum(1, keepdim=True), x.masked_fill(~mask[..., None], -1).amax(1)]
        return classify(torch.tanh(aggregate(torch.cat(pooled, -1))))

    return forward


def _in_sorted_batches(run: Callable[..., Tensor], *columns: Sequence[list[int]]) -> np.ndarray:
    order = np.lexsort([list(map(len, column)) for column in reversed(columns)])
    with torch.inference_mode():
        results = [
            run(*(_tensor(pad([column[row] for row in rows])).long() for column in columns))
            for rows in np.split(order, range(BATCH, len(order), BATCH))
        ]
    return torch.cat(results).cpu().numpy()[np.argsort(order)]


def classifier(networks: Networks) -> Callable[[Sequence[TextPair]], np.ndarray]:
    forward = {"dam": _dam, "esim": _esim}[networks.classifier.architecture](networks.params["params"])
    table = _tensor(networks.params["frozen"]["embeddings"])

    def score(pairs: Sequence[TextPair]) -> np.ndarray:
        ids = {text: networks.classifier.vocabulary.ids(text) for text in set(chain.from_iterable(pairs))}
        columns = ([ids[pair[side]] for pair in pairs] for side in (0, 1))
        return _in_sorted_batches(lambda p, h: forward(table[p], table[h], p != PAD, h != PAD).softmax(-1), *columns)

    return score


def language_model(networks: Networks) -> Callable[[Sequence[str]], np.ndarray]:
    assert networks.lm and networks.lm_params
    lm, params = networks.lm, networks.lm_params["params"]
    table, bias, project = _tensor(params["embed"]["embedding"]), _tensor(params["bias"]), _dense(params["project"])
    lstm = torch.nn.LSTM(lm.embedding_size, lm.size, batch_first=True)
    lstm.load_state_dict(lstm_weights(params["gates"], params["recurrent"]))
    lstm.to(DEVICE)

    def perplexity(ids: Tensor) -> Tensor:
        targets = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=PAD)
        targets = targets.masked_fill(targets == PAD, BOUNDARY)
        logits = linear(project(lstm(table[ids] * lm.embedding_size**0.5)[0]), table, bias)
        losses = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(ids)
        losses += (targets == UNKNOWN) * np.log(lm.unknown_words)
        return ((losses * (ids != PAD)).sum(1) / (ids != PAD).sum(1)).exp()

    return lambda texts: _in_sorted_batches(perplexity, [lm.vocabulary.ids(text) for text in texts])


def has_bfloat16() -> bool:
    """Elsewhere PyTorch takes minutes over it."""
    return DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


def transformer(folder: Path, precision: str) -> Callable[[Sequence[TextPair]], np.ndarray]:
    network, tokenizer = _loaded(folder, precision)

    def run(ids: Tensor) -> Tensor:
        return network(ids.clip(min=0), ids != PAD).logits.float().softmax(-1)

    return lambda pairs: _in_sorted_batches(run, [each.ids for each in tokenizer.encode_batch(list(pairs))])


def stepper(folder: Path, pairs: Sequence[Pair]) -> Callable[[], float]:
    """Adam on labels and on R2 under the product t-norm, without dropout."""
    (network, tokenizer), texts = _loaded(folder, "float32"), [pair.texts for pair in pairs]
    optimizer = torch.optim.Adam(network.parameters(), 0.0, fused=True)
    labels = _tensor([LABELS.index(pair.label or "neutral") for pair in pairs])

    def step() -> float:
        ids = _tensor(pad([each.ids for each in tokenizer.encode_batch([*texts, *(each[::-1] for each in texts)])]))
        forward, backward = network(ids.clip(min=0), ids != PAD).logits.log_softmax(-1).chunk(2)
        loss = cross_entropy(forward, labels) + (forward - backward)[:, LABELS.index("contradiction")].abs().mean() / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _loaded(folder: Path, precision: str) -> tuple[Any, Tokenizer]:
    from transformers import AutoModelForSequenceClassification

    network = AutoModelForSequenceClassification.from_pretrained(folder, dtype=getattr(torch, precision))
    return network.to(DEVICE).eval(), Tokenizer.from_file(str(folder / "tokenizer.json"))
