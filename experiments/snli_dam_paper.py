"""Fine-tunes the run of `snli_dam` by the method of Minervini & Riedel 2018 (Algorithm 1).

    nli-jax run snli_dam_paper --config.data.root=$DATA --config.init_from=runs/snli_dam

Each step edits words and subtrees of the batch's sentences, drops the edits that the language model finds disfluent,
and trains on the eight substitution sets with the highest inconsistency loss. The optimiser and the number of steps are
those of `snli_dam_regularised`, so the two configs differ only in the method.

Subtrees are edited in the sentences that come with a parse tree, as all do in the official SNLI files. For data without
trees, add --config.search.parser=stanza.
"""

from ml_collections import ConfigDict
from nli_jax.experiments import snli_dam_regularised


def get_config() -> ConfigDict:
    config = snli_dam_regularised.get_config()
    del config["in_batch"], config["search"]  # the preset has its own weights for the rules
    config.update({"preset": "paper", "search": {"parser": "none"}})
    return config
