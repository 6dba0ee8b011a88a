"""Times a chat model as an NLI judge, with the default prompt, beside `transformers` and llama.cpp."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

import nli_jax
from benchmarks import llama_cpp
from benchmarks.peers import has_bfloat16
from benchmarks.timing import Implementations, time_in_turn
from nli_jax.data.pairs import Pair
from nli_jax.runtime.precision import BFLOAT16, FLOAT32
from nli_jax.scoring.callables import as_scorer
from nli_jax.text.default_prompts import with_default_prompt
from nli_jax.text.encoding import TextPair
from nli_jax.text.prompts import Judge

PAIRS, BATCH_SIZE = 200, 16
_JUDGE = with_default_prompt(Judge())


def judge(name: str, count: int | None, pairs: Sequence[Pair], repeats: int) -> None:
    """Compares the runtimes at each precision. Every timing includes tokenising."""
    texts = list(dict.fromkeys(pair.texts for pair in pairs))[: count or PAIRS]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    exact = None
    for precision in [FLOAT32, *[BFLOAT16] * has_bfloat16()]:
        network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, precision)).eval()
        network.to("cuda" if torch.cuda.is_available() else "cpu")
        implementations: Implementations = {
            "nli-jax": partial(as_scorer(nli_jax.load(name, precision=precision)), texts),
            "transformers": partial(_through, partial(_in_batches, network, tokenizer), tokenizer, texts),
        }
        print(f"  in {precision}:")
        with ExitStack() as stack:
            if shutil.which("llama-server") and network.config.model_type == "llama":
                served = stack.enter_context(llama_cpp.serving(network.cpu(), tokenizer, precision))
                network.to("cuda" if torch.cuda.is_available() else "cpu")
                implementations["llama.cpp"] = partial(_through, served, tokenizer, texts)
            else:
                print("  llama.cpp: not run, as it needs llama-server and a Llama model")
            timings = time_in_turn(implementations, repeats)
        if exact is None:
            exact = timings["transformers"].result
            np.testing.assert_allclose(timings["nli-jax"].result, exact, atol=1e-4)
        for runtime, timing in timings.items():
            print(
                f"  {runtime}: {len(texts) / timing.median:,.1f} pairs a second, "
                f"{timings['transformers'].median / timing.median:.2f}×; "
                f"probabilities within {np.abs(timing.result - exact).max():.0e} of those of transformers in float32"
            )


def _through(run: Callable[..., np.ndarray], tokenizer: Any, pairs: Sequence[TextPair]) -> np.ndarray:
    """Gives a peer each pair's whole prompt in the chat template, and the first token of each answer."""
    conversations = [[{"role": "user", "content": _JUDGE.fill(*pair)}] for pair in pairs]
    prompts = tokenizer.apply_chat_template(conversations, add_generation_prompt=True)["input_ids"]
    return run(prompts, [tokenizer(answer, add_special_tokens=False).input_ids[0] for answer in _JUDGE.answers or ()])


@torch.inference_mode()
def _in_batches(network: Any, tokenizer: Any, prompts: Sequence[list[int]], answers: Sequence[int]) -> np.ndarray:
    """Runs batches of similar lengths, and computes the logits of the last position only."""
    by_length, probabilities = np.argsort(list(map(len, prompts))), []
    for rows in np.split(by_length, range(BATCH_SIZE, len(prompts), BATCH_SIZE)):
        batch = tokenizer.pad({"input_ids": [prompts[row] for row in rows]}, return_tensors="pt").to(network.device)
        positions = (batch["attention_mask"].cumsum(dim=1) - 1).clamp(min=0)
        logits = network(**batch, position_ids=positions, logits_to_keep=1, use_cache=False).logits
        probabilities.append(logits[:, -1, answers].float().softmax(-1).cpu().numpy())
    return np.concatenate(probabilities)[np.argsort(by_length)]
