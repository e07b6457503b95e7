// Summaries as TensorBoard's plug-ins read them.

/** For each bucket its left edge, its right edge and its count. NaNs and infinities are not counted. */
export function buckets(numbers: ArrayLike<number>, count: number): number[] {
  let [least, most, total] = [Infinity, -Infinity, 0];
  for (let i = 0; i < numbers.length; i++) {
    if (!Number.isFinite(numbers[i])) continue;
    least = Math.min(least, numbers[i]);
    most = Math.max(most, numbers[i]);
    total += 1;
  }
  if (total === 0) return [];
  if (least === most) return [least - 0.5, least + 0.5, total];
  const [counts, width] = [new Array<number>(count).fill(0), (most - least) / count];
  for (let i = 0; i < numbers.length; i++) {
    if (Number.isFinite(numbers[i])) counts[Math.min(count - 1, Math.floor((numbers[i] - least) / width))] += 1;
  }
  return counts.flatMap((inside, i) => [least + i * width, least + (i + 1) * width, inside]);
}

/** A protobuf field that holds text or a message. */
function field(number: number, content: Uint8Array): Uint8Array {
  const head = [(number << 3) | 2];
  let length = content.length;
  for (; length > 127; length >>>= 7) head.push((length & 127) | 128);
  return Buffer.concat([Uint8Array.of(...head, length), content]);
}

/** An encoded `SummaryMetadata`. */
export function metadata(plugin: string, description: string): Uint8Array {
  return Buffer.concat([field(1, field(1, Buffer.from(plugin))), field(3, Buffer.from(description))]);
}
