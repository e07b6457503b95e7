"""The models that record.py saves. Each takes `keras` or `tf_keras`, and gives its inputs, as a
list of placeholders with their values, and its outputs by name."""

import numpy as np
import tensorflow as tf

RANDOM = np.random.default_rng(0)


def is_3(keras):
    return keras.__version__.startswith("3")


def floats(keras, *shape, free=0):
    """An input whose first `free` axes after the batch take any size."""
    declared = [None] * free + list(shape[1 + free :])
    return keras.Input(declared), RANDOM.standard_normal(shape, np.float32).round(2)


def given(keras, values, dtype):
    values = np.array(values, object if dtype == "string" else dtype)
    return keras.Input(values.shape[1:], dtype=dtype), values


def each(x, *layers):
    return {f"{type(layer).__name__}_{at}": layer(x) for at, layer in enumerate(layers)}


def numbered(name, outputs):
    return {f"{name}_{at}": y for at, y in enumerate(tf.nest.flatten(outputs))}


def convolutions(keras):
    line, plane, volume = (
        floats(keras, 1, 7, 2),
        floats(keras, 1, 5, 4, 2),
        floats(keras, 1, 3, 4, 3, 2),
    )
    free, k, first = floats(keras, 1, 4, 5, 2, free=2), keras.layers, "channels_first"
    local = [] if is_3(keras) else [k.LocallyConnected1D(2, 3), k.LocallyConnected2D(2, 2, (2, 1))]
    return [line, plane, volume, free], {
        **numbered("local", [layer(x[0]) for layer, x in zip(local, [line, plane])]),
        **each(
            line[0],
            k.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="gelu"),
            k.Conv1D(2, 2, 2, "same", groups=2, use_bias=False),
            k.DepthwiseConv1D(3, 2, depth_multiplier=2),
            k.SeparableConv1D(3, 3, padding="same", dilation_rate=2),
            k.Conv1DTranspose(2, 3, 2),
            k.MaxPooling1D(3, 2, "same"),
            k.AveragePooling1D(2),
            k.GlobalMaxPooling1D(keepdims=True),
            k.GlobalAveragePooling1D(data_format=first),
            k.UpSampling1D(2),
            k.ZeroPadding1D((1, 2)),
            k.Cropping1D((2, 0)),
        ),
        **each(
            plane[0],
            k.Conv2D(2, (3, 2), (2, 1), "same", activation=k.LeakyReLU(0.1)),
            k.Conv2D(2, 2, data_format=first, activation="softmax"),
            k.DepthwiseConv2D(3, padding="same", dilation_rate=2),
            k.SeparableConv2D(3, 3, 2, "same", depth_multiplier=2),
            k.Conv2DTranspose(1, 3, 2, "same", output_padding=0),
            k.Conv2DTranspose(1, 2, (3, 1)),
            k.Conv2DTranspose(1, 2, dilation_rate=2),
            k.MaxPooling2D((2, 3), 1),
            k.AveragePooling2D(3, 2, "same"),
            k.GlobalAveragePooling2D(keepdims=True, data_format=first),
            k.ZeroPadding2D(((0, 1), (2, 0)), data_format=first),
            k.Cropping2D((1, 1)),
            k.Flatten(data_format=first),
            k.Permute((3, 1, 2)),
            k.Reshape((-1, 8)),
        ),
        **each(
            volume[0],
            k.Conv3D(2, 2, (1, 2, 1), "same"),
            k.Conv3DTranspose(1, 2, (1, 1, 2)),
            k.MaxPooling3D(2),
            k.AveragePooling3D(2, 2, "same"),
            k.GlobalMaxPooling3D(),
            k.UpSampling3D((1, 1, 2)),
            k.Cropping3D(1),
            k.ZeroPadding3D(((1, 0), (0, 0), (0, 0))),
        ),
        **numbered(
            "free",
            [
                k.Conv2DTranspose(1, 3, 2, "same")(free[0]),
                k.Flatten()(free[0]),
                k.GroupNormalization(1)(free[0]),
                *[k.UpSampling2D((1, 2), interpolation=it)(free[0]) for it in INTERPOLATIONS],
            ],
        ),
    }


INTERPOLATIONS = ["nearest", "bilinear", "bicubic", "lanczos3"]
ACTIVATIONS = (
    "elu exponential gelu hard_sigmoid mish relu selu sigmoid softmax softplus softsign swish tanh"
)
NEW_ACTIVATIONS = """celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6
soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"""


def elementwise(keras):
    (x, values), (y, others), k = floats(keras, 2, 3, 4), floats(keras, 2, 3, 4), keras.layers
    names = ACTIVATIONS.split() + NEW_ACTIVATIONS.split() * is_3(keras)
    adapted, row = k.Normalization(axis=(1, 2)), k.GlobalMaxPooling1D()(y)
    adapted.adapt(values)
    only = (
        [
            k.RMSNormalization(),
            k.LayerNormalization(rms_scaling=True),
            k.TernaryDense(2),
            k.SpectralNormalization(k.Dense(2)),
        ]
        + [k.AdaptiveAveragePooling1D(2), k.AdaptiveMaxPooling1D(3)]
        if is_3(keras)
        else [k.ThresholdedReLU(0.5), k.BatchNormalization(axis=[1, 2]), k.Activation(tf.nn.relu6)]
    )
    merges = [k.Add(), k.Subtract(), k.Multiply(), k.Average(), k.Maximum(), k.Minimum()]
    return [(x, 2 * values), (y, others)], {
        **{name: k.Activation(name)(x) for name in names},
        **each(
            x,
            k.ReLU(2.0, 0.1, 0.5),
            k.ReLU(6.0),
            k.ELU(0.5),
            k.PReLU(shared_axes=[1]),
            k.Softmax(1),
            k.Softmax([1, 2]),
            k.BatchNormalization(axis=1, scale=False),
            k.BatchNormalization(center=False),
            k.LayerNormalization(),
            k.LayerNormalization([1, 2], center=False),
            k.GroupNormalization(2),
            k.UnitNormalization(1),
            k.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True),
            k.Normalization(axis=None, mean=1.0, variance=2.0),
            adapted,
            k.Rescaling([1.0, 2.0, 3.0, 4.0], -1),
            k.EinsumDense("abc,cde->abde", (None, 2, 2), "relu", "d"),
            k.EinsumDense("...c,cd->...d", 2),
            k.Dense(2, dtype="float64"),
            k.Dense(2, dtype="mixed_float16"),
            k.GaussianNoise(1.0),
            k.SpatialDropout1D(0.5),
            k.ActivityRegularization(0.1),
            *only,
        ),
        **each([x, y], *merges, k.Concatenate(1), k.Dot(2), k.Dot((1, 1), normalize=True)),
        "broadcast": k.Add()([x, row]),
        "vectors": k.Dot(1)([row, row]),
        "repeated": k.RepeatVector(2)(row),
        # Keras 3.16 lets this leak into the layers that run after it.
        "batch_statistics": k.BatchNormalization()(x, training=not is_3(keras)),
    }


def sequences(keras):
    k, ids = keras.layers, given(keras, [[3, 1, 0, 0], [0, 2, 0, 4]], "int32")
    dense, film = floats(keras, 2, 4, 3, free=1), floats(keras, 1, 2, 3, 3, 1)
    x, masked = dense[0], k.Embedding(5, 3, mask_zero=True)(ids[0])
    state = k.Dense(2)(k.GlobalAveragePooling1D()(x))
    outputs = {}
    for name, source in [("plain", x), ("masked", masked)]:
        layers = [
            k.SimpleRNN(2, return_sequences=True, go_backwards=True),
            k.GRU(2, return_sequences=True, return_state=True),
            k.GRU(2, reset_after=False, use_bias=False, recurrent_activation="hard_sigmoid"),
            k.LSTM(2, return_state=True),
            k.Bidirectional(k.LSTM(2, return_sequences=True, return_state=True)),
            k.Bidirectional(k.GRU(2), merge_mode="ave"),
            k.Bidirectional(k.SimpleRNN(2), None, backward_layer=k.GRU(1, go_backwards=True)),
            k.RNN([k.LSTMCell(3), k.GRUCell(2)], return_sequences=True),
            k.TimeDistributed(k.Dense(2)),
            k.GlobalAveragePooling1D(),
        ]
        outputs |= numbered(name, [layer(source) for layer in layers])
        started = k.LSTM(2, return_sequences=True)(source, initial_state=[state, state])
        outputs |= {f"{name}_started": started, f"{name}_stacked": k.GRU(2)(started)}
    frames = k.Reshape((2, 3, 3))(film[0])
    return [ids, dense, film], {
        **outputs,
        **each(
            film[0],
            k.ConvLSTM2D(2, 2, return_sequences=True),
            k.TimeDistributed(k.Conv2D(1, 2)),
        ),
        "line": k.ConvLSTM1D(1, 2, 2, "same", go_backwards=True)(frames),
        "inner": k.TimeDistributed(k.LSTM(2))(frames),
    }


def attention(keras):
    k, ids = keras.layers, given(keras, [[3, 1, 0, 0], [0, 2, 0, 4]], "int32")
    (x, values), grid = floats(keras, 2, 4, 3), floats(keras, 1, 2, 3, 2)
    values[:, 1] = 0
    query, value = k.Embedding(5, 3, mask_zero=True)(ids[0]), k.Masking()(x)
    allowed = given(keras, RANDOM.random((2, 4, 4)) > 0.3, "bool")
    heads = k.MultiHeadAttention
    outputs = [
        heads(2, 2)(x, x, use_causal_mask=True),
        heads(2, 2, 3, use_bias=False, output_shape=(2, 2))(x, x, k.Dense(2)(x)),
        heads(1, 2)(x, x, attention_mask=allowed[0], return_attention_scores=True),
        heads(2, 2)(k.Dense(3)(query), k.Dense(3)(value)),
        heads(2, 2, dropout=0.1)(k.Dense(3)(query), k.Dense(3)(value)),
        heads(2, 2)(grid[0], grid[0]),
        heads(2, 2, attention_axes=2)(grid[0], grid[0]),
        k.Attention(use_scale=True)([query, value]),
        k.Attention(score_mode="concat")([x, x, x], return_attention_scores=True),
        k.AdditiveAttention()([x, x], use_causal_mask=True),
    ]
    if is_3(keras):
        outputs.append(k.GroupQueryAttention(2, 4, 2, use_gate=True, sliding_window=2)(x, x))
    merges = [k.Add(), k.Multiply(), k.Maximum(), k.Concatenate()]
    merged = [merge([query, other]) for merge in merges for other in (value, x)]
    merged.append(k.Concatenate(1)([query, value]))
    return [ids, (x, values), grid, allowed], {
        **numbered("attention", outputs),
        **numbered("merged", [k.GlobalAveragePooling1D()(y) for y in merged]),
    }


def nesting(keras):
    """Models in models, some of them frozen or shared."""
    k, (x, values), (y, others) = keras.layers, floats(keras, 2, 3), floats(keras, 2, 3)
    frozen = keras.Sequential([k.Dense(3), k.BatchNormalization()], name="frozen")
    frozen.trainable = False
    a, b = keras.Input((3,)), keras.Input((3,))
    mixed = k.BatchNormalization()(k.Dense(3, trainable=False)(k.Add()([a, b])))
    pair = keras.Model([a, b], [k.Dense(3)(frozen(mixed)), k.Dense(3)(b)], name="pair")
    stack = keras.Sequential([keras.Input((3,)), k.BatchNormalization(), k.Dense(3)], name="stack")
    shared = k.Dense(3, name="shared")
    first, second = pair(pair([shared(x), shared(y)]))
    return [(x, values), (y, others)], {"first": stack(stack(first)), "second": second}


def arithmetic(keras):
    (x, values), (y, others) = floats(keras, 2, 3, 4), floats(keras, 2, 3, 4)
    outputs = [
        x + y,
        1 - x,
        x * np.float32([1, 2, 3, 4]),
        x / 2,
        -x,
        abs(x) ** 0.5,
        x > y,
        x // 0.5,
    ]
    outputs += [x[:, -1], x[:, :, ::-2], x[:, None, 1:, :1]]
    if is_3(keras):
        o = keras.ops
        outputs += [o.mean(x, 1, keepdims=True), o.sum(x), o.std(x, (1, 2)), o.argmax(x, -1)]
        outputs += [o.reshape(x, (-1, 6, 2)), o.transpose(x, (0, 2, 1)), o.expand_dims(x, -1)]
        outputs += [
            o.concatenate([x, y], 1),
            o.stack([x, y], 2),
            o.split(x, [1, 3], 2),
            o.flip(x, 1),
        ]
        outputs += [
            o.matmul(x, o.swapaxes(y, 1, 2)),
            o.einsum("abc,adc->abd", x, y),
            o.clip(x, 0, 1),
        ]
        outputs += [
            o.where(x > 0, x, 0),
            o.cast(x * 3, "int32") / 2,
            o.pad(x, [(0, 0), (1, 0), (0, 0)]),
        ]
        outputs += [o.gelu(x), o.softmax(x, 1), o.relu(x), o.hard_sigmoid(x), o.leaky_relu(x)]
        outputs += [keras.activations.relu(x, max_value=1), o.tile(x, [1, 2, 1]), o.repeat(x, 2, 1)]
        outputs += [o.take(x, [2, -1], 2), o.cumsum(x, 1), o.normalize(x), o.logsumexp(x, 1)]
        outputs += [
            o.top_k(x, 2),
            o.one_hot(o.argmin(x, 1), 3),
            o.unstack(x, axis=1),
            o.norm(x, axis=1),
        ]
        outputs += [
            o.image.resize(o.expand_dims(x, -1), (2, 5)),
            o.squeeze(x[:, :1], 1),
            o.exp(x[..., 0]),
        ]
    else:
        batch = tf.shape(x)[0]
        outputs += [tf.reduce_mean(x, 1, keepdims=True), tf.reduce_sum(x), tf.argmax(x, -1)]
        outputs += [keras.layers.Dense(2)(tf.reshape(x, [batch, 6, 2])), tf.transpose(x, (0, 2, 1))]
        outputs += [
            tf.concat([x, y], 1),
            tf.stack([x, y], 2),
            tf.split(x, [1, 3], 2),
            tf.split(x, 2, -1),
        ]
        outputs += [
            tf.matmul(x, y, transpose_b=True),
            tf.clip_by_value(x, 0, 1),
            tf.expand_dims(x, -1),
        ]
        outputs += [
            tf.where(x > 0, x, 0.0),
            tf.cast(x * 3, tf.int32),
            tf.pad(x, [(0, 0), (1, 0), (0, 0)], "REFLECT"),
        ]
        outputs += [
            tf.nn.gelu(x),
            tf.nn.softmax(x, 1),
            tf.nn.relu6(x),
            tf.nn.silu(x),
            tf.nn.leaky_relu(x),
        ]
        outputs += [
            tf.tile(x, [1, 2, 1]),
            tf.gather(x, [2, 0], axis=2),
            tf.math.l2_normalize(x, -1),
        ]
        outputs += [tf.nn.depth_to_space(x[:, None], 2), tf.image.resize(x[:, :, :, None], (2, 5))]
        outputs += [tf.squeeze(x[:, :1], 1), tf.exp(x), tf.unstack(x, axis=1), tf.zeros_like(x)]
    return [(x, values), (y, others)], numbered("y", outputs)


def images(keras):
    k, fixed, free = keras.layers, floats(keras, 1, 5, 7, 1), floats(keras, 1, 7, 4, 1, free=2)
    sound = floats(keras, 1, 40, 1)
    outputs = {}
    for name, x in [("fixed", fixed[0]), ("free", free[0])]:
        layers = [
            k.Resizing(3, 4),
            k.Resizing(3, 3, "nearest", crop_to_aspect_ratio=True),
            k.CenterCrop(2, 3),
            k.CenterCrop(3, 9),
            k.RandomFlip(),
            k.RandomRotation(0.3),
        ]
        if is_3(keras):
            layers += [k.Resizing(4, 4, pad_to_aspect_ratio=True), k.Resizing(2, 3, antialias=True)]
            layers += [k.Pipeline([k.Rescaling(2.0), k.Conv2D(1, 3)])]
        else:
            layers += [k.RandomCrop(3, 3), k.Resizing(2, 3, "area")]
        outputs |= numbered(name, [layer(x) for layer in layers])
    if not is_3(keras):
        return [fixed, free], outputs
    return [fixed, free, sound], {
        **outputs,
        "contrast": k.AutoContrast((-3, 3))(fixed[0]),
        "mel": k.MelSpectrogram(16, 6, 12, num_mel_bins=3)(sound[0][..., 0]),
        **each(
            sound[0],
            k.STFTSpectrogram("log", 8, 6, 8),
            k.STFTSpectrogram("psd", 6, 6, 8, padding="same", expand_dims=True),
            k.STFTSpectrogram("imag", 8, 8, 8),
        ),
    }


def vocabularies(keras):
    k, texts = keras.layers, [["The cat, the HAT!"], ["a cat's über-hat"], [""]]
    text, words = (
        given(keras, texts, "string"),
        given(keras, [["b", "?"], ["", "a"], ["c", "c"]], "string"),
    )
    ids, (x, values) = given(keras, [[1, 0], [7, 3], [2, 2]], "int64"), floats(keras, 3, 2)
    few = given(keras, [[1], [0], [2]], "int64")

    def adapted(layer, data):
        layer.adapt(data)
        return layer

    return [text, words, ids, (x, values), few], {
        **each(
            text[0],
            adapted(k.TextVectorization(output_sequence_length=3), texts),
            adapted(k.TextVectorization(6, ngrams=2, output_mode="count"), texts),
            adapted(k.TextVectorization(8, output_mode="tf_idf"), texts),
            adapted(k.TextVectorization(standardize=None, split="character"), texts),
            k.TextVectorization(
                5, vocabulary=["cat"], output_mode="multi_hot", pad_to_max_tokens=True
            ),
        ),
        **each(
            words[0],
            k.StringLookup(vocabulary=["a", "b"]),
            k.StringLookup(vocabulary=["a", "b"], mask_token="", num_oov_indices=3),
            adapted(k.StringLookup(output_mode="multi_hot"), ["a", "c", "c"]),
            k.Hashing(5, mask_value="", salt=7),
        ),
        **numbered(
            "ids",
            [
                k.IntegerLookup(vocabulary=[7, 2], mask_token=0, num_oov_indices=2)(ids[0]),
                adapted(k.IntegerLookup(output_mode="count"), [3, 3, 2])(ids[0]),
                k.IntegerLookup(vocabulary=[2, 0, 1], num_oov_indices=0, output_mode="one_hot")(
                    few[0]
                ),
                k.StringLookup(vocabulary=["a", "b"], invert=True)(ids[0]),
                k.Hashing(4)(ids[0]),
                k.HashedCrossing(7)((few[0], text[0])),
                k.CategoryEncoding(8, "count")(ids[0]),
                k.CategoryEncoding(3, "one_hot")(few[0]),
            ],
        ),
        **each(
            x,
            k.Discretization([-0.5, 0.5]),
            adapted(
                k.Discretization(num_bins=3, output_mode="multi_hot"), RANDOM.random(50) * 2 - 1
            ),
        ),
    }


def quantized(keras):
    k, (x, values), ids = (
        keras.layers,
        floats(keras, 2, 3, 5),
        given(keras, [[3, 1], [0, 2]], "int32"),
    )
    configs = {
        "int8": None,
        "int4_rows": keras.quantizers.Int4QuantizationConfig(block_size=None),
        "int4_blocks": keras.quantizers.Int4QuantizationConfig(block_size=2),
    }
    outputs = {}
    for name, config in configs.items():
        layers = [
            k.Dense(3),
            k.EinsumDense("abc,cde->abde", (3, 2, 2), bias_axes="e"),
            k.Embedding(4, 5),
        ]
        for layer, source in zip(layers, [x, x, ids[0]], strict=True):
            layer.build(source.shape)
            layer.quantize(name[:4], config=config)
            outputs[f"{name}_{type(layer).__name__}"] = layer(source)
    tied = k.ReversibleEmbedding(4, 5, logit_soft_cap=2.0)
    return [(x, values), ids], {**outputs, "tied": tied(tied(ids[0]), reverse=True)}


def rarities(keras):
    """Layers with the inputs and settings that few models give them."""
    k, (x, values), free = keras.layers, floats(keras, 2, 3, 4), floats(keras, 1, 5, 7, 1, free=2)
    values[:, 1] = 0
    pixels = given(keras, RANDOM.integers(0, 256, (1, 3, 4, 1)), "uint8")
    text, ids = given(keras, [["a\nb\rc"]], "string"), given(keras, [[3, 1], [0, 0]], "int32")
    characters = k.TextVectorization(standardize=None, split="character")
    characters.adapt(["aaa\r\r\n"])
    masked, state, shared = k.Masking()(x), k.Dense(2)(x[:, 0]), k.Dense(2)
    after_mask = [k.Identity(), k.Rescaling(2.0, 1.0), k.Normalization(mean=1.0, variance=1.0)]
    outputs = [
        [k.GlobalAveragePooling1D()(layer(masked)) for layer in after_mask],
        k.Resizing(2, 7, "bicubic")(pixels[0]),
        characters(text[0]),
        k.Average()([ids[0], ids[0] * 2]),
        k.CategoryEncoding(4, "count")(ids[0], count_weights=state),
        k.LSTMCell(2)(x[:, 2], [state, -state]),
        k.GRUCell(2)(x[:, 2], [state]),
        [keras.Sequential([shared, k.Dense(units)])(x) for units in (1, 2)],
        shared(x),
    ]
    if is_3(keras):
        outputs += [
            k.AdaptiveAveragePooling2D((2, 3))(free[0]),
            k.RMSNormalization(1)(x[:, :, :3]),
            k.STFTSpectrogram("real", 2, 1, 2)(x),
        ]
    else:
        outputs.append(tf.nn.bias_add(free[0], [1.0], data_format="NHWC"))
    return [(x, values), free, pixels, text, ids], numbered("y", outputs)


def functions(keras):
    (x, values), (image, pixels) = floats(keras, 2, 2, 4), floats(keras, 1, 3, 4, 3)
    ids, kernel = given(keras, [200, 3], "uint8"), RANDOM.standard_normal((2, 2, 3, 1), np.float32)
    if is_3(keras):
        o, rows = keras.ops, keras.ops.transpose(x, (0, 2, 1))
        outputs = [o.softmax(x, None), o.sum(o.stack([ids[0], ids[0]], 1), 1), o.max(x > 0, 1)]
        outputs += [o.celu(x, 2.0), o.glu(x, 1), o.soft_shrink(x, 1.0), o.squareplus(x, 2)]
        outputs += [o.threshold(x, 1.0, -2.0), o.sparsemax(x, 1), o.exp2(x), o.erfc(x)]
        outputs += [o.sort(x), o.take_along_axis(x, o.argsort(x, 1), 1), o.roll(x, 1, 2)]
        outputs += [o.tril(x, 1), o.dot(x, rows), o.tensordot(x, rows, [[2], [1]]), o.ravel(x)]
        outputs += [o.norm(x, 1, 2), o.moments(x, [1]), o.full_like(x, 2.0), o.count_nonzero(x)]
        outputs += [o.max_pool(image, 2), o.conv(image, kernel), o.depthwise_conv(image, kernel)]
        outputs += [o.image.extract_patches(image, 2), o.image.rgb_to_grayscale(image)]
        outputs += [o.rms_normalization(x), o.matmul(np.float32([1, 2]), x)]
        outputs += [o.dot_product_attention(image, image, image, is_causal=True)]
    else:
        outputs = [tf.sort(x, 1, "DESCENDING"), tf.argsort(x), tf.roll(x, 1, 2), tf.size(x)]
        outputs += [tf.zeros((tf.shape(x)[0], 3)), tf.fill(tf.shape(x), 2.0)]
        outputs += [tf.sequence_mask(ids[0], 4), tf.one_hot(ids[0], 4, 2, -1)]
        outputs += [tf.linalg.band_part(x, -1, 0), tf.gather_nd(x, [[0, 1]])]
        outputs += [tf.linalg.matrix_transpose(x), keras.backend.batch_flatten(x)]
        outputs += [tf.math.scalar_mul(2.0, x), tf.ensure_shape(x, (None, 2, 4))]
        outputs += [tf.nn.avg_pool(image, 2, 2, "SAME"), tf.nn.conv2d(image, kernel, 2, "SAME")]
        outputs += [tf.nn.lrn(image, 1), tf.image.per_image_standardization(image)]
        outputs += [
            tf.image.flip_left_right(image),
            tf.image.convert_image_dtype(ids[0], "float32"),
        ]
        outputs += [tf.compat.v1.image.resize_bilinear(image, (2, 3), align_corners=True)]
    return [(x, values), (image, pixels), ids], numbered("y", outputs)


CASES = [
    convolutions,
    elementwise,
    sequences,
    attention,
    nesting,
    arithmetic,
    images,
    vocabularies,
    quantized,
    rarities,
    functions,
]
