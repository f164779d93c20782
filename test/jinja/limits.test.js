// A template is code from a model's maker, and its variables are a caller's. Neither can make it run without end.
import { expect, test } from "vitest";
import { compileTemplate } from "../../dist/jinja/template.js";

const render = (source, variables = {}) => compileTemplate(source)(variables, new Date(0));

test.each([
  ["{{ range(n) }}", "over 100000 items"],
  ["{{ range(0, 1, 0) }}", "over 100000 items"],
  ["{{ ' ' * n }}", "too long"],
  ["{{ [1] * n }}", "too long"],
  ["{{ [[1]] | tojson(indent=n) }}", "too long"],
  ["{{ n ** n }}", "not a finite number"],
  [
    "{% set all = range(3000) %}{% for a in all %}{% for b in all if false %}{% endfor %}{% endfor %}",
    "over 5000000 steps",
  ],
  ["{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "call stack"],
])("%s is stopped", (source, reason) => {
  expect(() => render(source, { n: 1e9 })).toThrow(reason);
});

test("nothing of JavaScript's can be reached or changed", () => {
  const lookups = "[a.constructor, 'a'.constructor, [].map, range.call, namespace().toString, constructor]";
  expect(render(`{{ ${lookups} | select('defined') | list }}`, { a: {} })).toBe("[]");
  expect(render("{% set ns = namespace() %}{% set ns.__proto__ = {'a': 1} %}{{ ns.__proto__ }}")).toBe(
    "{'a': 1}",
  );
  expect(() => render("{{ 1 | constructor }}")).toThrow("there is no filter named constructor");
});

test("what a caller's tools can cause is let through, though Python stops at it", () => {
  const source = "{{ tool.parameters.type }}|{{ tool.description | tojson }}|{{ 'type: ' + tool.types + 1 }}";
  expect(render(source, { tool: { types: ["a"] } })).toBe("|null|type: ['a']1");
});
