// Sets of Unicode code points.

/** An inversion list: the ascending edges of the set's ranges: each starts at an even index, and ends before the next edge. */
export type CharSet = readonly number[];

export const range = (first: number, last = first): CharSet => [first, last + 1];

/** Surrogates are left out, because UTF-8 cannot spell them. */
export const ANY_CHAR: CharSet = [0, 0xd800, 0xe000, 0x110000];

function combine(a: CharSet, b: CharSet, keeps: (inA: boolean, inB: boolean) => boolean): CharSet {
  const edges: number[] = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const edge = Math.min(a[i] ?? Number.POSITIVE_INFINITY, b[j] ?? Number.POSITIVE_INFINITY);
    if (a[i] === edge) i++;
    if (b[j] === edge) j++;
    if (keeps(i % 2 === 1, j % 2 === 1) !== (edges.length % 2 === 1)) edges.push(edge);
  }
  return edges;
}

export const union = (a: CharSet, b: CharSet) => combine(a, b, (inA, inB) => inA || inB);
export const intersect = (a: CharSet, b: CharSet) => combine(a, b, (inA, inB) => inA && inB);
export const subtract = (a: CharSet, b: CharSet) => combine(a, b, (inA, inB) => inA && !inB);

export function charsIn(text: string): CharSet {
  return [...text].map((char) => range(char.codePointAt(0) as number)).reduce(union, []);
}

export function has(set: CharSet, char: number): boolean {
  let low = 0;
  let high = set.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((set[middle] as number) <= char) low = middle + 1;
    else high = middle;
  }
  return low % 2 === 1;
}

export function rangesOf(set: CharSet): [first: number, last: number][] {
  return Array.from({ length: set.length / 2 }, (_, index) => [
    set[2 * index] as number,
    (set[2 * index + 1] as number) - 1,
  ]);
}

/** The characters that a class such as `\p{L}` matches, by asking the runtime about each one. */
export function charsMatching(source: string): CharSet {
  const expression = new RegExp(source, "u");
  const edges: number[] = [];
  for (let char = 0; char <= 0x110000; char++) {
    const matches = char < 0x110000 && expression.test(String.fromCodePoint(char));
    if (matches !== (edges.length % 2 === 1)) edges.push(char);
  }
  return intersect(edges, ANY_CHAR);
}
