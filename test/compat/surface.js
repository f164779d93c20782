// Lists what programs rely on in a built checkout: flags, routes and exports, each fact as one line of text.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";

const COMMANDS = ["serve", "api", "worker", "batch", "plan", "pull"];
/** The routes that the OpenAPI document leaves out. */
const PAGES = ["/", "/docs"];

const manifestOf = (root) => JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

function* flagFacts(command, help) {
  for (const entry of help.split(/\n(?= {2}-)/).slice(1)) {
    const text = entry.split("\n\n")[0].replace(/\s+/g, " ");
    const [, short, long, takesValue] = /^ (?:(-\w), )?(--[\w-]+)( <)?/.exec(text);
    const flag = `${command} ${long}`;
    yield takesValue ? `${flag} VALUE` : flag;
    if (short) yield `${flag} is also ${short}`;
    // Commander ends an entry with its choices, its default and its variable, in one pair of brackets.
    const [, choices = "", byDefault, variable] =
      /\((?:choices: ([^:]+), )?(?:default: (\S+), )?env: (\w+)\) ?$/.exec(text) ?? [];
    for (const choice of choices.match(/"\w+"/g) ?? []) yield `${flag} takes ${choice}`;
    if (byDefault) yield `${flag} defaults to ${byDefault}`;
    if (variable) yield `${flag} is set by ${variable}`;
  }
}

export async function listFlags(root) {
  const main = join(root, manifestOf(root).bin.plateau);
  const facts = [];
  for (const command of COMMANDS) {
    const { stdout } = await promisify(execFile)(process.execPath, [main, command, "--help"]);
    facts.push(...flagFacts(command, stdout));
  }
  return facts;
}

/** The names of an object's fields, over all the alternatives of its schema. */
function fieldsOf(schema = {}) {
  const alternatives = [...(schema.anyOf ?? []), ...(schema.oneOf ?? []), ...(schema.allOf ?? [])];
  return [...new Set([...Object.keys(schema.properties ?? {}), ...alternatives.flatMap(fieldsOf)])];
}

const bodyFieldsOf = (message) =>
  Object.values(message?.content ?? {}).flatMap(({ schema }) => fieldsOf(schema));

export async function listRoutes(url) {
  const facts = [];
  for (const page of PAGES) facts.push(`GET ${page} answers ${(await fetch(url + page)).status}`);
  const { paths } = await (await fetch(`${url}/docs/json`)).json();
  for (const [path, operations] of Object.entries(paths)) {
    for (const [method, { parameters = [], requestBody, responses }] of Object.entries(operations)) {
      const route = `${method.toUpperCase()} ${path}`;
      facts.push(route, ...parameters.map((parameter) => `${route} takes ${parameter.in} ${parameter.name}`));
      facts.push(...bodyFieldsOf(requestBody).map((field) => `${route} takes field ${field}`));
      for (const [status, response] of Object.entries(responses)) {
        if (!status.startsWith("2")) continue;
        facts.push(...bodyFieldsOf(response).map((field) => `${route} answers ${status} with ${field}`));
      }
    }
  }
  return facts;
}

function methodsOf(holder) {
  const methods = [];
  for (let each = holder; each && ![Object.prototype, Function.prototype].includes(each); ) {
    const descriptors = Object.getOwnPropertyDescriptors(each);
    const isMethod = (name) => name !== "constructor" && typeof descriptors[name].value === "function";
    methods.push(...Reflect.ownKeys(descriptors).filter(isMethod));
    each = Object.getPrototypeOf(each);
    if (each === Error || each === Error.prototype) break;
  }
  // Node 20 gives the well-known symbol another description.
  return methods.map((name) => (name === Symbol.asyncDispose ? "[Symbol.asyncDispose]" : String(name)));
}

export async function listExports(root) {
  const { types, default: code } = manifestOf(root).exports["."];
  const facts = [];
  for (const [name, value] of Object.entries(await import(pathToFileURL(join(root, code))))) {
    facts.push(name, ...methodsOf(value).map((method) => `${name}.${method}`));
    facts.push(...methodsOf(value.prototype).map((method) => `${name}#${method}`));
  }
  for (const [, names] of readFileSync(join(root, types), "utf8").matchAll(/export (?:type )?\{(.*?)\}/gs)) {
    facts.push(...names.match(/\w+(?=\s*(,|$))/g).map((name) => `type ${name}`));
  }
  return facts;
}
