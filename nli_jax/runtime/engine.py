"""ONNX Runtime's int8 matrix product, called from within a JAX program on a CPU.

Without AMX instructions, XLA multiplies int8 no faster than float32, and ONNX Runtime is twice as fast. Only the
product leaves XLA, so every network gains, and the integer results are the same either way.
"""

import importlib.util
import weakref
from itertools import count
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, ArrayLike, Int8, Int32, UInt8

_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
product (uint8[rows, inputs] x) => (int32[rows, outputs] sums) { sums = MatMulInteger(x, weight) }
"""
_numbers, _sessions = count(), dict[int, Any]()


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))


def register_matrix(weight: Int8[np.ndarray, "outputs inputs"]) -> Int32[np.ndarray, ""]:
    """Gives a matrix to ONNX Runtime, and returns its handle. The matrix is freed when that handle is."""
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.T, "weight"))
    onnxruntime.disable_telemetry_events()
    options, number = onnxruntime.SessionOptions(), next(_numbers)
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    _sessions[number] = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    weakref.finalize(handle := np.array(number, np.int32), _sessions.pop, number)
    return handle


def product(x: UInt8[Array, "*rows inputs"], handle: ArrayLike, outputs: int) -> Int32[Array, "*rows outputs"]:
    """Multiplies by a registered matrix.

    The result is exact if no two adjacent weights sum to more than 128 in magnitude, as AVX2 adds those in 16 bits.
    """
    sums = jax.ShapeDtypeStruct((*x.shape[:-1], outputs), np.int32)
    return buffer_callback(_multiply, sums, vmap_method="expand_dims")(x, handle)


def _multiply(_: Any, sums: Any, x: Any, handle: Any) -> None:
    """Runs the product in XLA's own buffers on one core. Running several chunks at once uses the others better."""
    rows, out = (np.asarray(buffer).reshape(-1, buffer.shape[-1]) for buffer in (x, sums))
    binding = (session := _sessions[np.asarray(handle).item()]).io_binding()
    binding.bind_cpu_input("x", rows)
    binding.bind_output("sums", "cpu", 0, np.int32, out.shape, out.ctypes.data)
    session.run_with_iobinding(binding)
