// Sizes and times as people write them.

const BYTES: Record<string, number> = {
  b: 1,
  kb: 1e3,
  mb: 1e6,
  gb: 1e9,
  tb: 1e12,
  kib: 2 ** 10,
  mib: 2 ** 20,
  gib: 2 ** 30,
  tib: 2 ** 40,
};
const MILLISECONDS: Record<string, number> = { ms: 1, s: 1e3, m: 6e4, h: 3.6e6, d: 8.64e7 };

function scaled(text: string, units: Record<string, number>, bare: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?) ?([a-z]*)$/.exec(text.trim().toLowerCase());
  if (!match) return undefined;
  const value = Math.round(Number(match[1]) * (units[match[2] || bare] ?? Number.NaN));
  return Number.isSafeInteger(value) ? value : undefined;
}

export function parseBytes(text: string): number {
  const bytes = scaled(text, BYTES, "b");
  if (bytes === undefined) throw new Error(`"${text}" is not a size. Write it as 512MiB or 6GB.`);
  return bytes;
}

export function parseMilliseconds(text: string): number {
  const milliseconds = scaled(text, MILLISECONDS, "s");
  if (milliseconds === undefined) throw new Error(`"${text}" is not a time. Write it as 30s, 5m or 4d.`);
  return milliseconds;
}

export function formatBytes(bytes: number): string {
  if (bytes >= 10 * 2 ** 30) return `${(bytes / 2 ** 30).toFixed(1)} GiB`;
  if (bytes >= 2 ** 20) return `${(bytes / 2 ** 20).toFixed(1)} MiB`;
  return bytes >= 2 ** 10 ? `${(bytes / 2 ** 10).toFixed(1)} KiB` : `${bytes} B`;
}
