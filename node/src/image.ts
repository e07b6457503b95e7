// Image files to tensors and back.

import type * as tf from '@tensorflow/tfjs';

import { selectedBackend } from './nodejs_kernel_backend.js';
import { runtime } from './runtime.js';
import { type Attrs, ensure } from './shared.js';

export enum ImageType {
  JPEG = 'jpeg',
  PNG = 'png',
  GIF = 'gif',
  BMP = 'BMP',
}

const SIGNATURES: readonly [ImageType, number[]][] = [
  [ImageType.JPEG, [0xff, 0xd8, 0xff]],
  [ImageType.PNG, [0x89, 0x50, 0x4e, 0x47, 0x0d, 0x0a, 0x1a, 0x0a]],
  [ImageType.GIF, [0x47, 0x49, 0x46, 0x38]],
  [ImageType.BMP, [0x42, 0x4d]],
];

/** The format of a file, by its first bytes. */
export function getImageType(content: Uint8Array): ImageType {
  const [type] = SIGNATURES.find(([, bytes]) => bytes.every((byte, i) => content[i] === byte)) ?? [];
  ensure(type !== undefined, () => 'Expected image (BMP, JPEG, PNG, or GIF), but got unsupported image type');
  return type;
}

function decode<T extends tf.Tensor>(op: string, content: Uint8Array, attrs?: Attrs): T {
  ensure(ArrayBuffer.isView(content), () => 'an image is decoded from a Uint8Array or a Buffer');
  return selectedBackend().tensors((cx) => [cx.run(op, [cx.constant([content], [], 'string')], attrs)])[0] as T;
}

function ensureInt32(dtype: string): void {
  ensure(dtype === 'int32', () => 'decodeImage could only return Tensor of type `int32` for now.');
}

/** Gives int32 `[height, width, channels]`. With 0 `channels` it has the file's. `ratio` shrinks it by 2, 4 or 8. */
export function decodeJpeg(
  contents: Uint8Array, channels = 0, ratio = 1, fancyUpscaling = true, tryRecoverTruncated = false,
  acceptableFraction = 1, dctMethod = '',
): tf.Tensor3D {
  return decode('DecodeJpeg', contents, {
    channels,
    ratio,
    fancy_upscaling: fancyUpscaling,
    try_recover_truncated: tryRecoverTruncated,
    acceptable_fraction: acceptableFraction,
    dct_method: dctMethod,
  });
}

/** Gives int32 `[height, width, channels]`. With 0 `channels` it has the file's. */
export function decodePng(contents: Uint8Array, channels = 0, dtype = 'int32'): tf.Tensor3D {
  ensureInt32(dtype);
  return decode('DecodePng', contents, { channels });
}

/** Gives int32 `[height, width, channels]`. With 0 `channels` it has the file's. */
export function decodeBmp(contents: Uint8Array, channels = 0): tf.Tensor3D {
  return decode('DecodeBmp', contents, { channels });
}

/** Gives int32 `[frames, height, width, 3]`. */
export function decodeGif(contents: Uint8Array): tf.Tensor4D {
  return decode('DecodeGif', contents);
}

/** Decodes any of the four formats. Without `expandAnimations`, a GIF gives its first frame. */
export function decodeImage(
  content: Uint8Array, channels = 0, dtype = 'int32', expandAnimations = true,
): tf.Tensor3D | tf.Tensor4D {
  ensureInt32(dtype);
  const isGif = getImageType(content) === ImageType.GIF;
  return decode('DecodeImage', content, { channels: isGif ? 3 : channels, expand_animations: expandAnimations });
}

async function encode(op: string, image: tf.Tensor3D, attrs: Attrs): Promise<Uint8Array> {
  const backend = selectedBackend();
  ensure(image?.rank === 3, () => 'an image is a tensor of [height, width, channels]');
  const cx = backend.scope();
  try {
    const levels = cx.numeric(backend.valueOfTensor(image));
    const clipped = cx.run('ClipByValue', [levels, cx.scalar(0, levels.dtype), cx.scalar(255, levels.dtype)]);
    const [file] = await runtime.runAsync(op, [cx.cast(clipped, 'uint8')], attrs);
    return (runtime.readSync(cx.own(file)) as Uint8Array[])[0];
  } finally {
    cx.close();
  }
}

/** Encodes levels from 0 to 255, in one channel or three. */
export function encodeJpeg(
  image: tf.Tensor3D, format: '' | 'grayscale' | 'rgb' = '', quality = 95, progressive = false, optimizeSize = false,
  chromaDownsampling = true, densityUnit: 'in' | 'cm' = 'in', xDensity = 300, yDensity = 300, xmpMetadata = '',
): Promise<Uint8Array> {
  return encode('EncodeJpeg', image, {
    format,
    quality,
    progressive,
    optimize_size: optimizeSize,
    chroma_downsampling: chromaDownsampling,
    density_unit: densityUnit,
    x_density: xDensity,
    y_density: yDensity,
    xmp_metadata: xmpMetadata,
  });
}

/** Encodes levels from 0 to 255, in one to four channels. `compression` is zlib's level. */
export function encodePng(image: tf.Tensor3D, compression = 1): Promise<Uint8Array> {
  return encode('EncodePng', image, { compression });
}
