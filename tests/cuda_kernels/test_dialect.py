"""The dialect's primitives against NumPy: in the simulator, and on a GPU."""

from __future__ import annotations

import numpy as np
import pytest

from cuda_kernels.dialect import floats, language, warp
from cuda_kernels.dialect.floats import as_float, as_floats, as_word, float_registers
from cuda_kernels.dialect.jit.simulator import simulate
from cuda_kernels.dialect.language import Words, device, kernel, thread_index, unrolled

THREADS = 64


def in_simulator(function, *arrays):
    simulate(function, (1, 1), (THREADS, 1), [array.reshape(-1).view(np.uint8) for array in arrays])


def on_gpu(function, *arrays):
    from cuda_kernels.dialect.jit.compiler import compile_binary

    cupy = pytest.importorskip("cupy")
    copies = tuple(map(cupy.asarray, arrays))
    entry, code = compile_binary(function, int(cupy.cuda.Device().compute_capability))
    module = cupy.cuda.Module()
    module.load(code)
    module.get_function(entry)((1,), (THREADS,), copies)
    for copy, array in zip(copies, arrays, strict=True):
        array[...] = copy.get()


@pytest.fixture(params=[in_simulator, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def run(request):
    return request.param


@kernel(THREADS)
def arithmetic(given: Words, out: Words) -> None:
    mine = as_floats(given) + thread_index()
    a, b, c, results = mine[0], mine[THREADS], mine[2 * THREADS], float_registers(12)
    results[0], results[1], results[2], results[3] = a + b, a - b, a * b + c, a / b
    results[4], results[5], results[6], results[7] = -a, abs(a), floats.sqrt(a), 0.1 * a - 2.0
    results[8], results[9], results[10] = floats.fmin(a, b), floats.fmax(a, b), floats.fma(a, b, c)
    total = 0.0
    for i in unrolled(3):
        total += mine[i * THREADS]
    results[11] = total if a < b else 0.5 if a != b else 1.5
    for i in unrolled(12):
        out[i * THREADS + thread_index()] = as_word(results[i])


@kernel(THREADS)
def conversions(given: Words, out: Words) -> None:
    a, mine = as_float(given[thread_index()]), out + thread_index()
    mine[0], mine[THREADS] = floats.round_to_word(a), floats.truncate_to_word(a)
    mine[2 * THREADS], mine[3 * THREADS] = floats.floor_to_word(a), floats.to_byte(a)
    mine[4 * THREADS], mine[5 * THREADS] = floats.to_u16(a), floats.to_f16(a)
    mine[6 * THREADS] = as_word(floats.to_float(as_word(a)))
    mine[7 * THREADS] = as_word(floats.unsigned_to_float(as_word(a)))


@kernel(THREADS)
def exchanges(given: Words, out: Words) -> None:
    a, mine = given[thread_index()], out + thread_index()
    mine[0], mine[THREADS] = warp.shuffle(a, 31 - warp.lane_index()), warp.shuffle_up(a, 3)
    mine[2 * THREADS] = warp.shuffle_down(a, 5)
    warp.warp_barrier()
    mine[3 * THREADS] = as_word(warp.shuffle_xor(as_float(a), 9))
    mine[4 * THREADS] = warp.ballot(a < 0)


@kernel(THREADS)
def product(a: Words, b: Words, totals: Words) -> None:
    at = 4 * thread_index()
    given = language.load4(a, at), language.load2(b, at // 2), language.load4(totals, at)
    language.store4(totals, at, warp.multiply_bytes(given[0], given[1], given[2]))


@kernel(THREADS)
def memory(given: Words, out: Words, halves: Words) -> None:
    i = thread_index()
    out[i], out[THREADS + i] = language.load_u16(given, i), language.load_i16(given, i)
    out[2 * THREADS + i] = language.shift_right_unsigned(language.load_volatile(given, i), i & 31)
    language.fence()
    language.atomic_or(out, 3 * THREADS, 1 << i % 20)
    language.store_16(halves, THREADS - 1 - i, language.wrapping_add(given[i], given[i]))


def awkward_floats(rows):
    values = np.random.default_rng(0).normal(0, 200, (rows, THREADS)).astype(np.float32)
    values[0, :12] = [0, np.inf, -np.inf, np.nan, 1e-40, 3e38, 0.5, 1.5, 2.5, -2.5, 65535.5, -3e9]
    return values


def random_words():
    return np.random.default_rng(1).integers(-(2**31), 2**31, THREADS).astype(np.int32)


def test_floats_round_after_every_operation_and_fma_rounds_once(run):
    given, out = awkward_floats(3), np.zeros((12, THREADS), np.float32)
    given[1, :7] = [0, np.inf, 0, 1, 0.3, 7, 0.5]
    given[:, 12] = 1 + 2**-12, 1 + 2**-12, 2**-80  # a tie in float64, which the addend breaks
    run(arithmetic, given, out)
    a, b, c = given
    with np.errstate(all="ignore"):
        fused = (a.astype(float) * b + c).astype(np.float32)
        fused[12] = 1 + 2**-11 + 2**-23
        chosen = np.where(a < b, a + b + c, np.where(a != b, 0.5, 1.5))
        want = [a + b, a - b, a * b + c, a / b, -a, abs(a), np.sqrt(a), np.float32(0.1) * a - 2]
    np.testing.assert_array_equal(out, [*want, np.fmin(a, b), np.fmax(a, b), fused, chosen])
    assert (out[2] != out[10])[13:].any()


def test_conversions_round_as_named_and_saturate(run):
    (a,), out = awkward_floats(1), np.zeros((8, THREADS), np.int32)
    run(conversions, a, out)
    finite = np.nan_to_num(a.astype(float))
    for found, rounded in zip(out, (np.rint, np.trunc, np.floor), strict=False):
        np.testing.assert_array_equal(found, rounded(finite).clip(-(2**31), 2**31 - 1))
    np.testing.assert_array_equal(out[3:5], [np.rint(finite).clip(0, top) for top in (255, 65535)])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out[5].astype(np.uint16).view(np.float16), a.astype(np.float16))
    for found, kind in zip(out[6:].view(np.float32), (np.int32, np.uint32), strict=True):
        np.testing.assert_array_equal(found, a.view(kind).astype(np.float32))


def test_lanes_exchange_within_their_warp(run):
    given, out = random_words(), np.zeros((5, 2, 32), np.int32)
    run(exchanges, given, out)
    warps, lane = given.reshape(2, 32), np.arange(32)
    sources = 31 - lane, np.where(lane < 3, lane, lane - 3), np.where(lane > 26, lane, lane + 5), lane ^ 9
    np.testing.assert_array_equal(out[:4], [warps[:, source] for source in sources])
    ballots = np.packbits(warps < 0, axis=1, bitorder="little").view(np.int32)
    np.testing.assert_array_equal(out[4], ballots.repeat(32, axis=1))


def test_a_warp_multiplies_matrices_of_bytes(run):
    rng = np.random.default_rng(2)
    a, b = rng.integers(0, 256, (2, 16, 32), np.uint8), rng.integers(0, 256, (2, 32, 8), np.uint8)
    # As the PTX manual lays them out: by warp, group and lane, and then a lane's words.
    a_words = a.reshape(2, 2, 8, 2, 4, 4).transpose(0, 2, 4, 3, 1, 5).copy()
    b_words = b.reshape(2, 2, 4, 4, 8).transpose(0, 4, 2, 1, 3).copy()
    totals = np.full((2, 8, 4, 2, 2), 7, np.int32)
    run(product, a_words, b_words, totals)
    np.testing.assert_array_equal(totals.transpose(0, 3, 1, 2, 4).reshape(2, 16, 8), a.astype(int) @ b + 7)


def test_halves_unsigned_shifts_and_atomic_or(run):
    given, out, halves = random_words(), np.zeros((4, THREADS), np.int32), np.zeros(THREADS, np.uint16)
    run(memory, given, out, halves)
    np.testing.assert_array_equal(out[:2], [given.view(kind)[:THREADS] for kind in (np.uint16, np.int16)])
    np.testing.assert_array_equal(out[2].view(np.uint32), given.view(np.uint32) >> np.arange(THREADS) % 32)
    assert out[3, 0] == 2**20 - 1
    np.testing.assert_array_equal(halves[::-1], (given + given).astype(np.uint16))


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(
    "function", [arithmetic, conversions, exchanges, product, memory], ids=lambda f: f.python.__name__
)
def test_each_primitive_assembles_in_32_bits(function):
    from numba.cuda.cudadrv import nvrtc

    from cuda_kernels.dialect.jit.compiler import compile_binary, compile_ptx

    ptx = compile_ptx(function, 87)
    assert ".f64" not in ptx and ".local" not in ptx
    assert ptx.count("fma.") == (function is arithmetic)
    newest_sm = 110 if (11, 0) in nvrtc.get_supported_ccs() else 87  # only CUDA 13 knows Thor
    assert compile_binary(function, newest_sm)[1]


MIXED = {
    "float + word": lambda x, word: as_word(x + word),
    "word * float": lambda x, word: as_word(word * x),
    "word * 0.5": lambda x, word: as_word(x + word * 0.5),
    "word < 0.5": lambda x, word: 1 if word < 0.5 else 0,
    "word / word": lambda x, word: as_word(word / word),
    "float * 2": lambda x, word: as_word(x * 2),
    "float == word": lambda x, word: 1 if x == word else 0,
    "float & word": lambda x, word: x & word,
    "float as a condition": lambda x, word: 1 if x else 0,
    "float stored as a word": lambda x, word: x,
    "word in fma": lambda x, word: as_word(floats.fma(x, word, x)),
    "float in to_float": lambda x, word: as_word(floats.to_float(x)),
}


def mixing(case):
    mix = device(MIXED[case])

    @kernel(THREADS)
    def mixed(out: Words) -> None:
        out[0] = mix(as_float(out[1]), out[2])

    return mixed


@pytest.mark.parametrize("case", MIXED)
def test_mixing_words_and_floats_fails_in_the_simulator(case):
    with pytest.raises(TypeError):
        in_simulator(mixing(case), np.ones(4, np.int32))


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("case", MIXED)
def test_mixing_words_and_floats_does_not_compile(case):
    from cuda_kernels.dialect.jit.compiler import compile_ptx

    with pytest.raises(Exception, match=r"No implementation|Invalid use") as raised:
        compile_ptx(mixing(case), 87)
    assert raised.typename == "TypingError"
