"""JAX programs, by family. `shapes` names the axes that are open in the export."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random
from jax.scipy import linalg, special

RANDOM = np.random.default_rng(0)


@dataclasses.dataclass
class Case:
    name: str
    function: object
    inputs: list
    shapes: str | list | None = None
    platforms: tuple = ("cpu",)
    wide: bool = False
    version: str | None = None


def f(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def i(low, high, *shape, dtype="int32"):
    return RANDOM.integers(low, high, shape).astype(dtype)


def c(*shape):
    return f(*shape) + 1j * f(*shape)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


EDGES = np.array([0.0, -0.0, 0.5, -1.5, 2.5, np.inf, -np.inf, np.nan, 3e9, -7.25], "float32")


def elementwise():
    plain = [jnp.abs, jnp.ceil, jnp.floor, jnp.rint, lax.round, jnp.sign, jnp.cbrt, jnp.isfinite]
    yield Case("edges", each(*plain, jnp.isnan, jnp.signbit, nn.sigmoid), [EDGES])
    smooth = [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.sin, jnp.cos]
    yield Case("smooth", each(*smooth, jnp.tan, jnp.tanh, jnp.exp2, jnp.square), [f(5)], "b")
    inverse = [jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinh, jnp.cosh, jnp.arcsinh, jnp.arctanh]
    yield Case("inverse", each(*inverse), [f(4) / 3])
    yield Case("special", each(lax.erf, lax.erfc, lax.erf_inv, lax.lgamma), [f(4) / 3])
    binary = [jnp.maximum, jnp.minimum, jnp.arctan2, jnp.fmod, jnp.mod, jnp.power, jnp.nextafter]
    yield Case("binary", each(*binary, lambda x, y: jnp.clip(x, y, 0.5)), [f(6), f(6)])
    x, y = np.int32([7, -7, 5, -(2**31), 9, -9]), np.int32([2, 33, 0, -1, -4, 3])
    shifts = [lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical]
    yield Case("integers", each(lax.div, lax.rem, jnp.floor_divide, *shifts), [x, y])
    bits = [lax.clz, lax.population_count, jnp.invert, jnp.negative, jnp.sign, jnp.abs]
    yield Case("bits", lambda *xs: [each(*bits)(x) for x in xs], [x, i(0, 255, 4, dtype="uint8")])
    logic = [jnp.logical_xor, jnp.maximum, jnp.multiply, jnp.less, jnp.add, jnp.greater_equal]
    yield Case("bools", each(*logic), [np.bool([0, 0, 1, 1]), np.bool([0, 1, 0, 1])])
    types = ["int32", "uint8", "bool", "float16", "bfloat16", "complex64"]
    yield Case("casts", lambda x: [x.astype(dtype) for dtype in types], [EDGES])
    casts = [lambda x, to=to: lax.bitcast_convert_type(x, to) for to in ["uint32", "uint8"]]
    yield Case("bitcasts", each(*casts, lambda x: lax.reduce_precision(x, 5, 3)), [f(2, 3) * 9])
    small = ["float8_e4m3fn", "float8_e5m2", "int4", "uint4"]
    products = lambda x, dtype: jnp.dot(
        x.astype(dtype), x.T.astype(dtype), preferred_element_type="float32"
    )
    narrowed = lambda x: [x.astype(dtype)[::-1].astype("float32") for dtype in small]
    weights = lambda x: x[0] * jnp.array([-8, 7, -1], "int4").astype("float32")
    compact = each(narrowed, weights, lambda x: products(x, small[0]))
    yield Case("compact", compact, [np.float32([[0.3, -2.7, 6.1], [20, -11, 1]])])
    parts = [jnp.real, jnp.imag, jnp.abs, jnp.conj, jnp.exp, jnp.sign, jnp.sqrt, jnp.angle]
    yield Case("complex", each(*parts, lambda z: z / (z + 1)), [c(3)])
    yield Case("wide", lambda x, n: (x / 3, n * n, jnp.sort(x)), [np.float64(f(3)), x], wide=True)


def layout():
    moves = [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x.reshape(-1, 4),
        lambda x: x[1:, ::-1, 1::2],
        lambda x: jnp.concatenate([x, x], 0),
        lambda x: jnp.roll(x, 1, 2),
        lambda x: jnp.tril(x),
        lambda x: jnp.tile(x[:, 0], (2, 1)),
        lambda x: lax.broadcast_in_dim(x[:, 0], (4, 2, x.shape[0]), (2, 0)),
        lambda x: lax.pad(x, 9.0, [(1, 0, 1), (-1, 2, 0), (1, -2, 2)]),
        lambda x: jnp.pad(x[:, 0], ((0, 0), (2, 1)), "reflect"),
        lambda x: jnp.arange(x.shape[0]) / x.shape[0],
    ]
    yield Case("closed", each(*moves), [f(2, 3, 4)])
    yield Case("open", each(*moves), [f(3, 3, 4)], "b + 1, ...")
    blocks = [
        lambda x, at: lax.dynamic_slice(x, (at[0], at[1]), (2, 3)),
        lambda x, at: lax.dynamic_slice(x, (0, at[2]), (x.shape[0], 2)),
        lambda x, at: lax.dynamic_update_slice(x, x[:2, :2] * 9, (at[1], at[0])),
        lambda x, at: lax.dynamic_update_slice(x, x[:, :1], (0, at[2])),
        lambda x, at: x[at[0]],
    ]
    yield Case("blocks", each(*blocks), [f(4, 5), np.int32([1, 9, -2])])
    yield Case("open_blocks", each(*blocks), [f(4, 5), np.int32([1, 9, -2])], ["b + 2, _", None])
    yield Case("empty", lambda x: (x + 1, x.sum(0), x.T @ x, jnp.sort(x, 0)), [f(0, 3)])


def indexing():
    gathers = [
        lambda x, at: x[at],
        lambda x, at: x[:, at % 3, 1:3],
        lambda x, at: x[at, :, at[::-1]],
        lambda x, at: jnp.take(x, at, axis=2),
        lambda x, at: jnp.take_along_axis(x, jnp.argsort(x, 1)[:, :2], 1),
        lambda x, at: jax.vmap(lambda row: lax.dynamic_slice(row, (at[0], 1), (2, 2)))(x),
        lambda x, at: jax.vmap(lambda n: lax.dynamic_slice(x, (n, 0, n), (2, 1, 3)))(at),
        lambda x, at: nn.one_hot(at, 3),
    ]
    at = np.int32([1, 7, -1, 1])
    yield Case("gathers", each(*gathers), [f(3, 3, 4), at])
    yield Case("open_gathers", each(*gathers), [f(3, 3, 4), at], ["b + 2, ...", "n"])
    scatters = [
        lambda x, at: x.at[at[:3]].set(5.0),
        lambda x, at: x.at[:, at].add(x),
        lambda x, at: x.at[at, at[::-1]].multiply(3.0),
        lambda x, at: x.at[at, 1:3].max(0.0),
        lambda x, at: x.at[at].min(0.0, mode="clip"),
        lambda x, at: x.at[at[:3]].apply(jnp.sin),
        lambda x, at: (x > 0).at[at[:3]].set(True),
        lambda x, at: jax.vmap(lambda row: row.at[at].subtract(row))(x),
        lambda x, at: jax.ops.segment_sum(x.T, at, 2),
        lambda x, at: jax.vmap(lambda n: lax.dynamic_update_slice(x, x[:2, :2] + n, (n, 1)))(at),
    ]
    yield Case("scatters", each(*scatters), [f(3, 4), at])
    yield Case("open_scatters", each(*scatters), [f(3, 4), at], ["b + 2, _", None])
    sorts = [jnp.sort, jnp.argsort, lambda x: jnp.argsort(x, descending=True), jnp.argmax]
    yield Case("sorts", each(*sorts, jnp.argmin, lambda x: lax.top_k(x, 3)), [EDGES[::-1]])
    ranks = [
        lambda x: lax.sort((x, -x, x[::-1]), 0, num_keys=2),
        lambda x: jnp.lexsort((x[:, 0], x[:, 1])),
        lambda x: lax.top_k(x, 2),
        lambda x: jnp.argmin(x, 0),
        lambda x: jnp.argmax(x > 1, 1),
    ]
    yield Case("ranks", each(*ranks), [i(0, 3, 5, 4)], "b, _")
    searches = [
        lambda x: jnp.searchsorted(jnp.sort(x), x),
        lambda x: jnp.unique(jnp.int32(x), size=4),
        lambda x: jnp.nonzero(x > 0, size=3),
        lambda x: lax.approx_max_k(x, 2),
        jnp.median,
    ]
    yield Case("searches", each(*searches), [f(7) * 2])


def conv(strides, padding, layout=("NHWC", "HWIO", "NHWC"), **more):
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, **more
    )


def products():
    equations = ["abc,abd->acd", "abc,abc->", "abc,dbe->edac", "abc,ade->acbde", "abc,abc->b"]
    dots = [lambda x, y, text=text: jnp.einsum(text, x, y) for text in equations]
    yield Case("dots", each(*dots, lambda x, y: x @ y[0, 0]), [f(2, 2, 3), f(2, 2, 3)], "b, ...")
    widened = [lambda x: jnp.dot(x, x.T, preferred_element_type="int32"), lambda x: (x > 0) @ x.T]
    yield Case("integer_dots", each(*widened), [i(-99, 99, 2, 5, dtype="int8")])
    yield Case("complex_dots", lambda z: z @ z.T, [c(2, 3)])
    images = [
        conv((1, 1), "SAME"),
        conv((2, 1), [(2, 0), (-1, 1)], rhs_dilation=(1, 2)),
        conv((1, 2), [(2, 1), (0, 3)], lhs_dilation=(2, 3)),
        lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"),
        lambda x, w: conv((1, 1), "VALID", feature_group_count=2)(x, w[:, :, :1]),
        lambda x, w: conv((1, 1), "SAME", ("NCHW", "OIHW", "CHNW"))(
            x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1)
        ),
        lambda x, w: conv((2,), "SAME", ("NWC", "WIO", "NWC"))(x[:, 0], w[0]),
        lambda x, w: conv((1, 2, 1), "SAME", ("NDHWC", "DHWIO", "NDHWC"))(x[:, None], w[None]),
    ]
    yield Case("convolutions", each(*images), [f(1, 4, 5, 2), f(3, 2, 2, 2)])
    open_image = ["b, h + 3, w + 3, _", None]
    yield Case("open_convolutions", each(*images[:5]), [f(1, 4, 5, 2), f(3, 2, 2, 2)], open_image)
    strided = conv((2, 2), "SAME")
    yield Case("open_padding", strided, [f(1, 4, 5, 2), f(3, 3, 2, 1)], open_image)
    grouped = conv((2, 1), "SAME", feature_group_count=2)
    slopes = jax.grad(lambda x, w: jnp.sin(grouped(x, w)).sum(), (0, 1))
    yield Case("gradients", slopes, [f(2, 4, 3, 2), f(2, 2, 1, 4)])


def window(start, function, sizes, strides, padding, *dilations):
    return lambda x: lax.reduce_window(x, start, function, sizes, strides, padding, *dilations)


def reductions():
    totals = [jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.mean, jnp.var, jnp.any, special.logsumexp]
    yield Case("totals", lambda x: [total(x, (0, 2)) for total in totals], [f(2, 3, 2)], "b, ...")
    bodies = [
        lambda x: lax.reduce(x, 0, lax.bitwise_xor, (0,)),
        lambda x: lax.reduce(x, 5, lax.max, (1,)),
        lambda x: lax.reduce(x, 0, lambda a, b: a + b + a * b, (1,)),
        lambda x: lax.reduce((x, x), (0, 1), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0, 1)),
    ]
    yield Case("bodies", each(*bodies), [i(1, 4, 3, 5)])
    yield Case("open_bodies", each(*bodies), [i(1, 4, 3, 5)], "a, b")
    running = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp]
    both = lambda x: [(scan(x, 0), scan(x, 1, True)) for scan in running]
    yield Case("running", both, [f(3, 4)])
    yield Case("open_running", both, [f(3, 4)], "a, b")
    pools = [
        window(-np.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME"),
        window(0.0, lax.add, (1, 2, 2, 1), (1, 1, 2, 1), "VALID"),
        window(np.inf, lax.min, (1, 1, 2, 2), (1, 1, 1, 1), "SAME"),
        window(0.0, lax.add, (1, 2, 2, 1), (1,) * 4, "VALID", (1, 2, 1, 1), (1, 1, 2, 1)),
        window(1.0, lax.mul, (1, 2, 2, 1), (1, 2, 1, 1), [(0, 0), (1, 1), (-1, 0), (0, 0)]),
    ]
    yield Case("pools", each(*pools), [f(1, 4, 5, 2)])
    yield Case("open_pools", each(*pools), [f(1, 4, 5, 2)], "b, h + 3, w + 3, _")
    yield Case(
        "pooled_edges", window(-np.inf, lax.max, (2,), (1,), "SAME"), [np.repeat(EDGES[:7], 2)]
    )
    slopes = [jax.grad(lambda x, pool=pool: jnp.sin(pool(x)).sum()) for pool in pools[:3]]
    yield Case("pool_gradients", each(*slopes), [f(1, 4, 5, 2)], "b, ...")


def recurrent(xs, w):
    def step(state, x):
        state = jnp.tanh(x @ w + state @ w.T)
        return state, (state, state.sum())

    start = jnp.zeros_like(xs[0])
    return lax.scan(step, start, xs), lax.scan(step, start, xs, reverse=True)[1][0][0]


def flow():
    yield Case("scan", recurrent, [f(4, 2, 3), f(3, 3)])
    yield Case("open_scan", recurrent, [f(4, 2, 3), f(3, 3)], ["t, b, _", None])
    states = lambda xs, reverse: lax.scan(
        lambda s, x: (s * x + 1,) * 2, xs[0], xs, reverse=reverse
    )[1]
    ends = lambda xs: [states(xs, False)[-1], jnp.flip(states(xs, True), 0)[-1]]
    yield Case("last_steps", ends, [f(3, 2, 2)], "_, b, _")
    others = lambda xs: [
        (ys[0], ys[-1], ys[-1, :1]) for ys in [states(xs, False), states(xs, True)]
    ]
    yield Case("other_steps", others, [f(3, 2, 2)])
    step = lambda k, ys: lax.dynamic_update_slice(ys, jnp.ones((1, 1, 2)), (k, 0, 0))
    shorter = lambda xs: lax.fori_loop(0, xs.shape[0] - 1, step, xs)
    yield Case("no_steps", shorter, [f(1, 2, 2)], "t, ...")
    yield Case("some_steps", shorter, [f(3, 2, 2)], "t, ...")
    loops = [
        lambda x, n: lax.while_loop(lambda s: s.sum() < 9, lambda s: s * s + jnp.abs(x), x * 0 + 1),
        lambda x, n: lax.fori_loop(0, n, lambda k, s: s.at[k].add(s[k - 1]), x),
        lambda x, n: lax.cond(x[0, 0] > 0, jnp.sin, lambda v: v * n, x),
        lambda x, n: lax.switch(n, [jnp.sin, jnp.cos, jnp.exp], x),
        lambda x, n: lax.map(lambda row: lax.scan(lambda s, v: (s + v, s), 0.0, row)[1], x),
        lambda x, n: lax.fori_loop(
            0, n, lambda k, s: lax.dynamic_update_slice(s, -x[:1], (k, 0)), x
        ),
        lambda x, n: jax.checkpoint(jnp.sin)(lax.optimization_barrier(x)),
    ]
    yield Case("loops", each(*loops), [f(3, 2), np.int32(5)], ["b + 1, _", None])
    loss = lambda xs, w: recurrent(xs, w)[0][1][1].sum()
    yield Case("scan_gradient", jax.grad(loss, (0, 1)), [f(3, 1, 2), f(2, 2)])
    chosen = lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)
    yield Case("platforms", chosen, [f(2)], platforms=("tpu", "cpu"))
    yield Case("composite", lax.composite(lambda x: x * x + 1, "my.square"), [f(2)])


def normalized(x, scale):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + 1


def layers():
    activations = [nn.relu6, nn.silu, nn.elu, nn.softplus, nn.hard_swish, nn.leaky_relu, nn.mish]
    yield Case("activations", each(*activations), [f(2, 3)], "b, _")
    yield Case("gelu", lambda x: nn.gelu(x, approximate=False), [f(2, 3)], "b, _")
    yield Case("gelu_tanh", nn.gelu, [f(2, 3)], "b, _")
    yield Case("silu", nn.silu, [f(2, 3)], "b, _")
    yield Case("softmax", nn.softmax, [f(2, 3)], "b, _")
    yield Case("log_softmax", nn.log_softmax, [f(2, 3)], "b, _")
    yield Case("layer_norm", lambda x: normalized(x, np.float32([1, 2, 3])), [f(2, 3)], "b, _")
    yield Case("standardize", nn.standardize, [f(2, 3)], "b, _")
    attend = lambda q, k: nn.dot_product_attention(q, k, k * 2, is_causal=True)
    yield Case("attention", attend, [f(1, 3, 2, 2), f(1, 3, 2, 2)], "b, t, ...")
    methods = ["nearest", "linear", "cubic"]
    resized = lambda x: [jax.image.resize(x, (x.shape[0], 5, 2), how) for how in methods]
    yield Case("resize", resized, [f(1, 3, 4)], "b, ...")
    transforms = [jnp.fft.fft, jnp.fft.ifft2, jnp.fft.rfft2, lambda x: jnp.fft.irfft(x, 5)]
    yield Case("fourier", each(*transforms), [f(2, 3, 4)], "b, ...")


def sampling():
    key = np.uint32([1, 2])
    yield Case("threefry", lambda key: random.uniform(random.split(key)[1], (3,)), [key])
    draws = lambda key, x: (random.normal(key, x.shape), random.categorical(key, x))
    yield Case("draws", draws, [key, f(2, 3)], [None, "b, _"])
    bits = lambda key: [lax.rng_bit_generator(key, (5,), dtype) for dtype in ["uint32", "uint8"]]
    unseeded = lambda low: lax.rng_uniform(low, low + 1, (3,)) // 1
    yield Case("unseeded", unseeded, [np.float32([4]).reshape(())])
    yield Case("philox", bits, [np.uint32([1, 2, 3, 4])])


def matrices():
    def solvers(x):
        positive = x @ x.mT + jnp.eye(3)
        return (
            jnp.linalg.cholesky(positive),
            jnp.linalg.solve(x, positive),
            jnp.linalg.slogdet(x),
            linalg.solve_triangular(x, positive, trans=1, unit_diagonal=True),
            lax.linalg.triangular_solve(x, positive, lower=True),
        )

    def factors(x):
        u, s, vh = jnp.linalg.svd(x, full_matrices=False)
        values, vectors = jnp.linalg.eigh(x.conj().mT @ x)
        return jnp.linalg.qr(x), s, u * s[..., None, :] @ vh, values, jnp.abs(vectors)

    yield Case("solvers", solvers, [f(2, 3, 3)], "b, ...")
    yield Case("factors", factors, [f(2, 3, 2)], "b, ...")
    yield Case("complex_factors", factors, [c(3, 2)])
    spoiled = lambda a: (jnp.linalg.eigvalsh(a)[0], jnp.isnan(jnp.linalg.eigvalsh(a)).any(-1))
    yield Case("spoiled", spoiled, [np.float32([[[2, 1], [1, 3]], np.full((2, 2), np.nan)])])
    triangles = lambda a: [
        lax.linalg.triangular_solve(a, a.T, left_side=left, transpose_a=True, conjugate_a=conjugate)
        for left in [True, False]
        for conjugate in [True, False]
    ]
    yield Case("triangles", triangles, [c(2, 2)])
    on_tpu = lambda a: (triangles(a), jnp.linalg.cholesky(a @ a.conj().T), jnp.linalg.qr(a))
    yield Case("for_tpu", on_tpu, [c(2, 2)], platforms=("tpu",))
    banded = lambda x: lax.linalg.tridiagonal_solve(
        x[0].at[0].set(0), x[1] + 5, x[2].at[-1].set(0), x
    )
    yield Case("tridiagonal", banded, [f(3, 3)])
    singular = np.float32([[1, 2, 3], [2, 4, 6]])
    yield Case("singular", lambda x: (lax.linalg.lu(x), jnp.linalg.cholesky(-x @ x.T)), [singular])


def versions():
    """Each of these versions of StableHLO came with one of MLIR's bytecode, or with new ops."""

    def mixed(x):
        summed = lax.scan(lambda total, row: (total + jnp.exp(row) @ x, total), x[0], x)[1]
        return summed[jnp.argmax(x, 1)].at[jnp.array([0, 1, 1])].add(x)

    for version in ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.0.0"]:
        yield Case(f"version_{version}", mixed, [f(3, 3)], version=version)


FAMILIES = [elementwise, layout, indexing, products, reductions, flow, layers, sampling, matrices]
FAMILIES += [versions]
