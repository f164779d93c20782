// Numbers, times and names as people read them.

const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export function formatCount(value) {
  return count.format(value);
}

export function formatBytes(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** power;
  return `${Number(value.toPrecision(value < 1000 ? 3 : 4))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function formatSeconds(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export function formatMilliseconds(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  return milliseconds < 10_000 ? `${(milliseconds / 1000).toFixed(1)} s` : formatSeconds(milliseconds / 1000);
}

export const formatClock = (atMs) => new Date(atMs).toLocaleTimeString();

export const formatWindow = (seconds) => `the last ${seconds === 86_400 ? "day" : formatSeconds(seconds)}`;

export const ago = (atSeconds, nowMs) => `${formatSeconds(Math.max(0, nowMs / 1000 - atSeconds))} ago`;

export function counted(value, one, many = `${one}s`) {
  return `${formatCount(value)} ${value === 1 ? one : many}`;
}

/** Leaves out the parts that are false or empty. */
export const listed = (...parts) => parts.filter(Boolean).join(" · ");

export const inWords = (code) => code.replaceAll("_", " ");

export const placeOf = ({ pid, host }) => `process ${pid} on ${host}`;

export const queueName = ({ prefix, name }) => `${prefix}:${name}`;

export function pairsOf(metadata) {
  const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return Object.entries(metadata ?? {}).map(([name, value]) => `${name}: ${textOf(value)}`);
}

export const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
