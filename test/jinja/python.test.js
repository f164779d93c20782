// Our Jinja against Python's, in transformers' environment: on every template that llama.cpp has, and on each feature.
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { compileTemplate } from "../../dist/jinja/template.js";
import { parseJson, stringifyJson } from "../../dist/protocol/json.js";
import { pythonPath } from "../support/python.js";
import { smolLm3Template } from "../tools/smollm3.js";
import { templateSource } from "../tools/templates.js";
import { CHATS } from "./chats.js";

const NOW = "2026-03-05T14:07:09";

/** For each template, a result for each chat. */
async function inPython(templates, chats) {
  const script = join(import.meta.dirname, "transformers_jinja.py");
  const input = stringifyJson({ templates, chats, now: NOW });
  return JSON.parse(
    execFileSync(await pythonPath(["jinja2==3.1.6"]), [script], { input, maxBuffer: 2 ** 28 }),
  );
}

function ours(render, chat) {
  try {
    return { text: render(chat, new Date(NOW)) };
  } catch (error) {
    return { raised: error.message };
  }
}

/** Python renders none of the chats with these. One needs variables of its own, and the other a content of parts. */
const NEVER_RENDERED = ["fireworks-ai-llama-3-firefunction-v2", "google-translategemma-4b-it"];

test("every published template gives Python's text, or raises the same objection", async ({ annotate }) => {
  const files = readdirSync(join(await llamaSource(), "models", "templates"));
  const names = files.filter((file) => file.endsWith(".jinja")).map((file) => basename(file, ".jinja"));
  const sources = await Promise.all([...names.map(templateSource), smolLm3Template()]);
  names.push("SmolLM3-3B, as published");
  const results = await inPython(sources, Object.values(CHATS));

  for (const [index, name] of names.entries()) {
    const render = compileTemplate(sources[index]);
    for (const [at, [what, chat]] of Object.entries(CHATS).entries()) {
      const expected = results[index][at];
      // Where Python stops at an error of types, we may go on (see src/jinja/template.ts).
      if (!expected.error) expect.soft(ours(render, chat), `${name}: ${what}`).toEqual(expected);
    }
  }
  expect(names.filter((_, index) => !results[index].some(({ text }) => text))).toEqual(NEVER_RENDERED);
  const compared = results.flat().filter(({ error }) => !error).length;
  expect(compared).toBeGreaterThan(0.9 * results.flat().length);
  await annotate(
    `${names.length} templates, and ${compared} of their ${results.flat().length} renderings compared`,
  );
});

const EXPRESSIONS = String.raw`
  none, true, 1, 1.0, 4 / 2, 7 // 2, -7 // 2, -7 % 3, 2 ** 10, 2 ** -1, 0.1 + 0.2, 1 / 100000, big, -n, missing
  (1, 'a'), {1: 'a', 'b': [none]}, d.items() | list, d | string, 'a' ~ 1 ~ none ~ missing ~ [true]
  1 == '1', 0 == '', none == missing, 1 == true, 1 == 1.0, [1] == [1], (1, 2) == [1, 2], d == dict(d), 'a' < 'b', [1, 2] < [1, 3]
  [1] in [[1]], 'b' in d, 'é' in s, 1 in missing, none in [none], '' or 0 or 'x', [] and 1, not {}
  s | length, s[1], s[-1], s[1:3], s[::-1], list[5], list[-2:], list[:-5], list[::2], list[2:0:-1], list[none:1], d[missing], {1: 2}[1]
  d.items is callable, d['items'], d.get('z'), d.get('z', 1), d.get('n', 1), d.keys() | list, d.values() | list, d.constructor, s.length
  '\n a \n'.strip('\n'), 'xxaxx'.lstrip('x'), 'xxaxx'.rstrip('x'), '\x1c\ufeffa\x85'.strip(), ' a  b c '.split(), ' a  b c '.split(none, 1)
  'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1), 'a\nb\r\n'.splitlines(), 'aaa'.replace('a', '$&', 2), s.find('z'), s.count('é'), '-'.join(['a', 'b'])
  "it's oK".title(), "it's oK" | title, 'aB'.capitalize(), s.startswith(('x', 'é')), s.endswith('z'), '12'.isdigit(), '<{}{{}}{a}>'.format(1, a=2)
  '%s is %d%%' % ('a', 2), '%s' | format(none), '-' * 3, 2 * [1], list + [4], 'a' if false, ('a' if false) is defined
  d | tojson, d | tojson(indent=2), d | tojson(sort_keys=true, separators=(',', ':')), s | tojson(ensure_ascii=true), {1: 2.0} | tojson, [] | tojson(indent=1)
  missing | default('x'), none | default('x'), '' | d('x', true), missing | length, missing | list, missing | trim, none | trim, 1 | upper
  list | first, list | last, [] | first, list | min, list | max, list | sum, list | sort(reverse=true), list | reverse | list, [1, none] | join(', ')
  d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list, missing | items | list, d | list, ['a', 'A', 'b'] | unique | list
  list | select('odd') | list, list | reject('equalto', 1) | list, list | select('in', [1, 2]) | list, [0, 1] | select | list, list | map('string') | list
  rows | selectattr('a', '==', 1) | list, rows | rejectattr('b', 'defined') | list, rows | map(attribute='b.c', default=0) | list, rows | sort(attribute='a')
  'a\n\nb' | indent, 'a\n\nb\n' | indent(2, first=true), '3.7' | int, 'x' | int(5), '' | float, 2 | float, -2 | abs, 'a.b' | replace('.', 1), 'xax' | trim('x')
  d is iterable, none is iterable, missing is sequence, true is number, 1.5 is integer, 1 is sameas true, none is not sameas(false), 6 is divisibleby 3, 1 is in list
  range(3) | list, range(5, 0, -2) | list, range(-1) | list, namespace({'a': 1}, b=2).b, strftime_now('%d %B %Y, %a %-I:%M')
`;

const STATEMENTS = [
  "{{ '<' | safe + '<' + '&' | safe }}",
  "{% set x = 0 %}{% for i in list %}{{ x }}{% set x = i %}{% endfor %}{{ x }}",
  "{% for i in list %}{{ i }}{% if i == 1 %}{% break %}{% endif %}-{% endfor %}",
  "{% for i in list %}{{ i }}{% continue %}-{% else %}none{% endfor %}{% for i in missing %}{% else %}none{% endfor %}",
  "{% for c in s if c != 'z' %}{{ loop.index }}{{ c }}{{ loop.revindex0 }}{{ loop.previtem }}{{ loop.last }}{% endfor %}",
  "{% for key, (a, b) in [('k', (1, 2))] %}{{ key }}{{ a }}{{ b }}{% endfor %}{% set a, b = 3, 4 %}{{ a }}{{ b }}",
  "{% set ns = namespace(n=0) %}{% for i in list %}{% set ns.n = ns.n + i %}{% endfor %}{{ ns.n }}",
  "{% set x %}{% set y = 1 %}a{% endset %}{{ x }}{{ y }}{% filter upper %}b{% endfilter %}",
  "{% macro m(a, b=a + 1) %}{{ a }}{{ b }}{{ n }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1) }}{{ m(*list, **{'z': 1}) }}",
  "{% macro m() %}[{{ caller(1) }}]{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}",
  "a\r\n  {% if true %}\r\nb\n{% generation %}{{- 'c' }}{% endgeneration %}\n  {%- endif %}{# d #}\ne\n",
];

test("each feature of the language gives Python's text", async () => {
  const lines = EXPRESSIONS.trim().split("\n");
  const templates = [...lines.map((line) => `{{ [${line}] }}`), ...STATEMENTS];
  const variables = parseJson(
    '{"s": "é🙂z", "n": 2, "big": 12345678901234567890, "list": [3, 1, 2], "rows": [{"a": 2, "b": {"c": 1}}, {"a": 1}],' +
      '"d": {"b": [1.5, true], "items": "it\'s", "A": {}, "n": null, "7": 0}}',
  );
  const results = await inPython(templates, [variables]);
  for (const [index, source] of templates.entries())
    expect.soft(ours(compileTemplate(source), variables), source).toEqual(results[index][0]);
});

test("any JSON value is printed as Python prints it", async () => {
  // Python's tables of Unicode may be older than Node's, so the characters are among those that both have long had.
  const character = fc.oneof(
    fc.integer({ min: 0, max: 0x24f }),
    fc.constantFrom(0x200b, 0x2028, 0x4e2d, 0xe000, 0x1f642, 0xe0001),
  );
  const stringUnit = character.map((code) => String.fromCodePoint(code));
  const values = fc.sample(fc.json({ stringUnit, maxDepth: 3 }), { seed: 1, numRuns: 400 });
  const chats = values.map((json) => ({ value: parseJson(json) }));
  const source =
    "{{ value }} {{ [value] }} {{ value | tojson }} {{ value | tojson(true, 1) }} {{ value | trim }}";
  const [results] = await inPython([source], chats);
  expect(chats.map((chat) => ours(compileTemplate(source), chat))).toEqual(results);
});
