// A link to an engine in this process.
import { startNativeEngine } from "./addon.js";
import { addonPath } from "./addon-build.js";
import type { Link } from "./link.js";

export async function openLocalLink(): Promise<Link> {
  const path = await addonPath();
  let onClosed = () => {};
  const ended = new Promise<string>((resolve) => {
    onClosed = () => resolve("The engine was closed.");
  });
  const engine = startNativeEngine(
    path,
    (window, length) => link.onBytes(window.subarray(0, length)),
    onClosed,
  );
  const link: Link = {
    pid: process.pid,
    ended,
    onBytes() {},
    write: (bytes) => engine.write(bytes, bytes.length),
    kill: () => engine.close(),
    async close() {
      engine.close();
      await ended;
    },
  };
  return link;
}
