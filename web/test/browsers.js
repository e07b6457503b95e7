// Starts the browser that the tests and the benchmark drive: Chromium, unless TENREC_BROWSER is `firefox`.

import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';

import { chromium } from 'playwright-core';

export const isFirefox = process.env.TENREC_BROWSER === 'firefox';

function find(names) {
  const folders = process.env.PATH.split(delimiter);
  const path = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!path) throw new Error(`${names[0]} is not on the PATH`);
  return path;
}

/** Software GPUs will do. Firefox needs a display for them. `args` are for Chromium. */
export async function launch(args = []) {
  if (isFirefox) {
    const extraPrefsFirefox = { 'dom.webgpu.enabled': true, 'gfx.webgpu.ignore-blocklist': true, 'webgl.force-enabled': true };
    // Playwright drives only its own build of Firefox. The tests keep to what the two libraries share.
    const puppeteer = await import('puppeteer-core');
    const executablePath = find(['firefox', 'firefox-esr']);
    return puppeteer.launch({ browser: 'firefox', executablePath, extraPrefsFirefox, headless: false });
  }
  const executablePath = find(['chromium', 'chromium-browser', 'google-chrome']);
  return chromium.launch({ executablePath, args: ['--enable-unsafe-webgpu', '--disable-background-networking', ...args] });
}

/** Waits for as long as the test may take. */
export async function until(holds) {
  while (!(await holds())) await setTimeout(100);
}
