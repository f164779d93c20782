// Numbers as people read them, and the one way that the page makes elements.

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

function builder(namespace) {
  // A child that is a string becomes a text node, so no job's text is ever read as markup.
  return (tag, attributes, ...children) => {
    const node = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  };
}

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");
