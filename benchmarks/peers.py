"""Our networks in PyTorch, with the same weights, written as a careful user of that library would."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, relu
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from nli_jax.checkpoints.networks import WordNetworks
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


def lstm_weights(gates: dict[str, Any], recurrent: Any) -> dict[str, Tensor]:
    """PyTorch puts the candidate before the output gate, and has no built-in bias on the forget gate."""
    size = len(recurrent)
    order = np.arange(4 * size).reshape(4, size)[[0, 1, 3, 2]].flatten()
    ours = {"weight_ih_l0": gates["kernel"], "weight_hh_l0": recurrent, "bias_ih_l0": gates["bias"]}
    weights = {name: torch.tensor(np.asarray(array).T[order]) for name, array in ours.items()}
    return weights | {"bias_hh_l0": torch.tensor([0.0, 1, 0, 0]).repeat_interleave(size)}


class Layers:
    """Makes PyTorch layers from our parameters, and lists their tensors for an optimiser."""

    def __init__(self, dropout: float = 0.0) -> None:
        self.parameters: list[Tensor] = []
        self.drop = partial(torch.nn.functional.dropout, p=dropout, training=bool(dropout))

    def parameter(self, array: Any) -> Tensor:
        self.parameters.append(_tensor(array).contiguous().requires_grad_())
        return self.parameters[-1]

    def dense(self, params: dict[str, Any]) -> Callable[[Tensor], Tensor]:
        weight, bias = self.parameter(params["kernel"].T), self.parameter(params["bias"]) if "bias" in params else None
        return lambda x: linear(x, weight, bias)

    def feed_forward(self, params: dict[str, Any]) -> Callable[[Tensor], Tensor]:
        first, second = self.dense(params["Dense_0"]), self.dense(params["Dense_1"])
        return lambda x: relu(second(self.drop(relu(first(self.drop(x)), inplace=True))), inplace=True)

    def lstm(self, weights: dict[str, Tensor]) -> torch.nn.LSTM:
        sizes = (weights[f"weight_{kind}_l0"].shape[1] for kind in ("ih", "hh"))
        lstm = torch.nn.LSTM(*sizes, batch_first=True, bidirectional="bias_hh_l0_reverse" in weights)
        lstm.load_state_dict(weights)
        self.parameters += lstm.to(DEVICE).parameters()
        return lstm

    def bilstm(self, params: dict[str, Any]) -> Callable[..., tuple[Tensor, Any]]:
        """The function gives every token's output, and the last states."""
        forward, backward = (lstm_weights(params[way], params[f"{way}_recurrent"]) for way in ("forward", "backward"))
        lstm = self.lstm(forward | {f"{name}_reverse": weight for name, weight in backward.items()})

        def read(x: Tensor, real: Tensor, start: Any = None) -> tuple[Tensor, Any]:
            packed = pack_padded_sequence(self.drop(x), real.sum(1).cpu(), batch_first=True, enforce_sorted=False)
            outputs, states = lstm(packed, start)
            return pad_packed_sequence(outputs, batch_first=True)[0], states

        return read


def _attend(scores: Tensor, p: Tensor, h: Tensor, p_real: Tensor, h_real: Tensor) -> tuple[Tensor, Tensor]:
    for_premise = scores.masked_fill(~h_real[:, None], -torch.inf).softmax(-1) @ h
    return for_premise, scores.mT.masked_fill(~p_real[:, None], -torch.inf).softmax(-1) @ p


def _dam(params: dict[str, Any], layers: Layers) -> Callable[..., Tensor]:
    project, classify = layers.dense(params["project"]), layers.dense(params["classify"])
    attend, compare, aggregate = (layers.feed_forward(params[name]) for name in ("attend", "compare", "aggregate"))

    def forward(p: Tensor, h: Tensor, *real: Tensor) -> Tensor:
        p, h = project(p), project(h)
        sides = zip((p, h), _attend(attend(p) @ attend(h).mT, p, h, *real), real, strict=True)
        sums = [
            (compare(torch.cat([sentence, attended], -1)) * mask[..., None]).sum(1)
            for sentence, attended, mask in sides
        ]
        return classify(aggregate(torch.cat(sums, -1)))

    return forward


def _esim(params: dict[str, Any], layers: Layers) -> Callable[..., Tensor]:
    encode, compose = layers.bilstm(params["encode"]), layers.bilstm(params["compose"])
    project, aggregate, classify = (layers.dense(params[name]) for name in ("project", "aggregate", "classify"))

    def forward(p: Tensor, h: Tensor, *real: Tensor) -> Tensor:
        p, h, pooled = encode(p, real[0])[0], encode(h, real[1])[0], []
        for sentence, attended, mask in zip((p, h), _attend(p @ h.mT, p, h, *real), real, strict=True):
            x, _ = compose(
                relu(project(torch.cat([sentence, attended, sentence - attended, sentence * attended], -1))), mask
            )
            pooled += [x.sum(1) / mask.sum(1, keepdim=True), x.masked_fill(~mask[..., None], -1).amax(1)]
        return classify(layers.drop(torch.tanh(aggregate(layers.drop(torch.cat(pooled, -1))))))

    return forward


def _cbilstm(params: dict[str, Any], layers: Layers) -> Callable[..., Tensor]:
    premise, hypothesis = layers.bilstm(params["premise"]), layers.bilstm(params["hypothesis"])
    aggregate, classify = layers.dense(params["aggregate"]), layers.dense(params["classify"])

    def forward(p: Tensor, h: Tensor, *real: Tensor) -> Tensor:
        _, (outputs, _) = hypothesis(h, real[1], premise(p, real[0])[1])
        return classify(relu(aggregate(layers.drop(torch.cat([*outputs], -1)))))

    return forward


def _in_sorted_batches(run: Callable[..., Tensor], *columns: Sequence[list[int]]) -> np.ndarray:
    order = np.lexsort([list(map(len, column)) for column in reversed(columns)])
    with torch.inference_mode():
        results = [
            run(*(_tensor(pad([column[row] for row in rows])).long() for column in columns))
            for rows in np.split(order, range(BATCH, len(order), BATCH))
        ]
    return torch.cat(results).cpu().numpy()[np.argsort(order)]


def _logits_function(networks: WordNetworks, layers: Layers) -> Callable[[Tensor, Tensor], Tensor]:
    architecture = {"dam": _dam, "esim": _esim, "cbilstm": _cbilstm}[networks.classifier.architecture]
    forward, table = architecture(networks.params["params"], layers), _tensor(networks.params["frozen"]["embeddings"])
    return lambda p, h: forward(table[p], table[h], p != PAD, h != PAD)


def classifier(networks: WordNetworks) -> Callable[[Sequence[TextPair]], np.ndarray]:
    logits = _logits_function(networks, Layers())

    def score(pairs: Sequence[TextPair]) -> np.ndarray:
        ids = {text: networks.classifier.vocabulary.ids(text) for text in set(chain.from_iterable(pairs))}
        columns = ([ids[pair[side]] for pair in pairs] for side in (0, 1))
        return _in_sorted_batches(lambda p, h: logits(p, h).softmax(-1), *columns)

    return score


def _token_losses_function(networks: WordNetworks, layers: Layers) -> Callable[[Tensor], Tensor]:
    assert networks.lm and networks.lm_params
    lm, params = networks.lm, networks.lm_params["params"]
    table, bias = layers.parameter(params["embed"]["embedding"]), layers.parameter(params["bias"])
    project, lstm = layers.dense(params["project"]), layers.lstm(lstm_weights(params["gates"], params["recurrent"]))

    def token_losses(ids: Tensor) -> Tensor:
        targets = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=PAD)
        targets = targets.masked_fill(targets == PAD, BOUNDARY)
        vectors = torch.nn.functional.embedding(ids.clip(min=0), table) * lm.embedding_size**0.5
        logits = linear(project(lstm(vectors)[0]), table, bias)
        losses = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(ids)
        return (losses + (targets == UNKNOWN) * np.log(lm.unknown_words)) * (ids != PAD)

    return token_losses


def language_model(networks: WordNetworks) -> Callable[[Sequence[str]], np.ndarray]:
    assert networks.lm
    vocabulary, token_losses = networks.lm.vocabulary, _token_losses_function(networks, Layers())

    def perplexity(ids: Tensor) -> Tensor:
        return (token_losses(ids).sum(1) / (ids != PAD).sum(1)).exp()

    return lambda texts: _in_sorted_batches(perplexity, [vocabulary.ids(text) for text in texts])


def classifier_steps(networks: WordNetworks, batches: Sequence[Sequence[Pair]]) -> Callable[[], float]:
    """Makes a function that takes one step on the cross-entropy of the next batch. The batches are tokenised now."""
    layers, ids = Layers(networks.classifier.dropout), networks.classifier.vocabulary.ids
    logits = _logits_function(networks, layers)
    inputs = [
        (*(_tensor(pad([ids(pair.texts[side]) for pair in batch])).long() for side in (0, 1)), _labels(batch))
        for batch in batches
    ]
    return _steps(lambda p, h, labels: cross_entropy(logits(p, h), labels), layers.parameters, inputs)


def language_model_steps(networks: WordNetworks, batches: Sequence[Sequence[str]]) -> Callable[[], float]:
    assert networks.lm
    token_losses = _token_losses_function(networks, layers := Layers())
    inputs = [(_tensor(pad([*map(networks.lm.vocabulary.ids, batch)])).long(),) for batch in batches]
    return _steps(lambda ids: token_losses(ids).sum(1).mean(), layers.parameters, inputs)


def _steps(loss: Callable[..., Tensor], parameters: list[Tensor], batches: Sequence[Any]) -> Callable[[], float]:
    """Fused AdamW with gradient clipping, as a run has. The rate is tiny, so that the weights stay as they began."""
    optimizer, inputs = torch.optim.AdamW(parameters, 1e-6, fused=True), cycle(batches)

    def step() -> float:
        optimizer.zero_grad()
        (value := loss(*next(inputs))).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True)
        optimizer.step()
        return value.item()

    return step


def _labels(pairs: Sequence[Pair]) -> Tensor:
    return _tensor([LABELS.index(pair.label or "neutral") for pair in pairs])


def has_bfloat16() -> bool:
    """Tells whether the hardware has bfloat16 products. Elsewhere PyTorch takes minutes over them."""
    return DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


def transformer(folder: Path, precision: str) -> Callable[[Sequence[TextPair]], np.ndarray]:
    network, tokenizer = _loaded(folder, precision)

    def run(ids: Tensor) -> Tensor:
        return network(ids.clip(min=0), ids != PAD).logits.float().softmax(-1)

    return lambda pairs: _in_sorted_batches(run, [encoding.ids for encoding in tokenizer.encode_batch(list(pairs))])


def transformer_steps(
    folder: Path, batches: Sequence[Sequence[Pair]], precision: str = "float32"
) -> Callable[[], float]:
    """Trains every layer on labels and on R2 under the product t-norm, without dropout."""
    network, tokenizer = _loaded(folder, "float32")
    both_ways = ([pair.texts[::order] for order in (1, -1) for pair in batch] for batch in batches)
    all_ids = (_tensor(pad([encoding.ids for encoding in tokenizer.encode_batch(texts)])) for texts in both_ways)

    def loss(ids: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
            logits = network(ids.clip(min=0), ids != PAD).logits
        forward, backward = logits.float().log_softmax(-1).chunk(2)
        return cross_entropy(forward, labels) + (forward - backward)[:, LABELS.index("contradiction")].abs().mean() / 2

    return _steps(loss, [*network.parameters()], [*zip(all_ids, map(_labels, batches), strict=True)])


def _loaded(folder: Path, precision: str) -> tuple[Any, Tokenizer]:
    from transformers import AutoModelForSequenceClassification

    network = AutoModelForSequenceClassification.from_pretrained(folder, dtype=getattr(torch, precision))
    return network.to(DEVICE).eval(), Tokenizer.from_file(str(folder / "tokenizer.json"))
