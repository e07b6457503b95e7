const assert = require('node:assert/strict');
const fs = require('node:fs');
const { test } = require('node:test');

const { digits, seven, tf } = require('./helpers.js');

test("a PNG file gives the example's pixels", () => {
  const file = fs.readFileSync(digits('seven.png'));
  assert.deepEqual(tf.node.decodePng(file).arraySync(), seven().arraySync()[0]);
  assert.deepEqual(tf.node.decodeImage(file, 3).shape, [8, 8, 3]);
});

test('images survive encoding, and levels outside a byte are clipped', async () => {
  const image = tf.randomUniform([9, 7, 4], 0, 256, 'int32', 1);
  assert.deepEqual(tf.node.decodeImage(await tf.node.encodePng(image)).arraySync(), image.arraySync());
  assert.deepEqual(tf.node.decodePng(await tf.node.encodePng(tf.tensor([[[1.7, 300, -2]]]))).arraySync(), [[[1, 255, 0]]]);
  const halved = tf.node.decodeJpeg(await tf.node.encodeJpeg(tf.fill([16, 16, 3], 90), 'rgb', 100), 1, 2);
  assert.deepEqual(halved.arraySync(), tf.fill([8, 8, 1], 90).arraySync());
});

test('a GIF has frames, and a BMP none', () => {
  // One red pixel each.
  const gif = Buffer.from('47494638396101000100800000ff00000000002c00000000010001000002024401003b', 'hex');
  assert.deepEqual(tf.node.decodeGif(gif).arraySync(), [[[[255, 0, 0]]]]);
  assert.deepEqual(tf.node.decodeImage(gif).shape, [1, 1, 1, 3]);
  assert.deepEqual(tf.node.decodeImage(gif, 0, 'int32', false).shape, [1, 1, 3]);
  const bmp = Buffer.from(`424d3a0000000000000036000000280000000100000001000000010018${'00'.repeat(25)}0000ff00`, 'hex');
  for (const decode of [tf.node.decodeBmp, tf.node.decodeImage]) assert.deepEqual(decode(bmp).arraySync(), [[[255, 0, 0]]]);
});

test('what is no image is refused', async () => {
  assert.throws(() => tf.node.decodeImage(Buffer.from('<html>')), /unsupported image type/);
  assert.throws(() => tf.node.decodeImage(fs.readFileSync(digits('seven.png')).subarray(0, 40)), /PNG/);
  assert.throws(() => tf.node.decodePng('seven.png'), /Uint8Array or a Buffer/);
  await assert.rejects(tf.node.encodePng(tf.zeros([2, 2])), /height, width, channels/);
  await assert.rejects(tf.node.encodeJpeg(tf.zeros([2, 2, 4])), /there are 4/);
});
