"""python -m benchmarks [CASE ...] [--data FILE]. Each case runs in a process of its own, for its peak memory."""

import argparse
import gc
import importlib
import importlib.util
import resource
import subprocess
import sys
from typing import Any

CASES: dict[str, tuple[Any, ...]] = {
    **{name: ("beside_peers", "word_model", name) for name in ("dam", "esim")},
    "search": ("beside_peers", "search"),
    "host": ("host", "host"),
    **{f"train-{name}": ("training", "classifier", name) for name in ("dam", "esim", "cbilstm")},
    "train-lm": ("training", "language_model"),
    "train-transformer": ("training", "transformer"),
    "feed": ("training", "feed"),
    **{name: ("cross_encoders", name) for name in ("short", "long")},
    "judge": ("decoders", "judge"),
    **{name: ("alone", name) for name in ("arithmetic", "audit", "grounding")},
    "align": ("alone", "align", "default", 800),
    "contextual": ("alone", "align", "contextual", 400),
}
_DEFAULT_MODELS = {
    **dict.fromkeys(("short", "long", "train-transformer"), "cross-encoder/nli-MiniLM2-L6-H768"),
    "judge": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_NEEDS = {
    **dict.fromkeys(("dam", "esim", "search", "judge", *(case for case in CASES if "train" in case)), ("torch",)),
    **dict.fromkeys(("short", "long"), ("sentence_transformers",)),
    "align": ("nltk", "rapidfuzz"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--data", default="synthetic:train", help="pairs with trees, such as SNLI's dev set")
    parser.add_argument(
        "--model", default="", help="for the transformer's cases (default: MiniLM, or SmolLM2 for judge)"
    )
    parser.add_argument("--pairs", type=int, default=0, help="how many, for the transformer's cases")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    if len(arguments.cases) == 1:
        _run(arguments.cases[0], arguments.data, arguments.model, arguments.pairs, arguments.repeats)
        return 0
    flags = [f"--{name}={value}" for name, value in vars(arguments).items() if name != "cases"]
    return max(subprocess.call([sys.executable, "-m", "benchmarks", case, *flags]) for case in arguments.cases or CASES)


def _run(case: str, data: str, model: str, count: int, repeats: int) -> None:
    if missing := [name for name in _NEEDS.get(case, ()) if not importlib.util.find_spec(name)]:
        print(f"{case}: not run, as it needs {', '.join(missing)}")
        return
    import jax

    from nli_jax import read_pairs
    from nli_jax.cli.main import GC_THRESHOLD
    from nli_jax.runtime import devices, memory

    gc.set_threshold(GC_THRESHOLD)
    if CASES[case][0] == "training":
        memory.keep_freed_memory()  # as `run` does before JAX starts its threads
    hardware = f"{jax.local_device_count()} × {jax.devices()[0].device_kind}, {devices.usable_cores()} cores"
    print(f"{case}, on {data}, {hardware}:")
    module, function, *arguments = CASES[case]
    if case in _DEFAULT_MODELS:
        arguments += [model or _DEFAULT_MODELS[case], count]
    getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments, read_pairs(data), repeats)
    print(f"  peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    sys.exit(main())
