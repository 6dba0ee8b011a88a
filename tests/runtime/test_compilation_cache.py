from tests.support import python

PROGRAM = """
import warnings, jax
from nli_jax.runtime.compilation_cache import keep_compilations
warnings.simplefilter("error")
keep_compilations()
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
print(jax.jit(lambda x: x + 1)(1), any(hits))
"""


def test_a_damaged_entry_is_replaced_without_a_warning(tmp_path):
    environment = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    python("-c", PROGRAM, **environment)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    assert python("-c", PROGRAM, **environment).split() == ["2", "False"]
    assert python("-c", PROGRAM, **environment).split() == ["2", "True"]
