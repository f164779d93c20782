// The string formats that can be enforced. Each pattern covers the common spellings, and nothing invalid.

const LEAP_YEAR = String.raw`(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)`;
const DAY = String.raw`(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`;
const DATE = String.raw`(?!0000)(?:\d{4}-${DAY}|${LEAP_YEAR}-02-29)`;
const CLOCK = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${CLOCK}:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]${CLOCK})`;
/** RFC 3339 lets a duration start and end at any unit, and skip none between. */
function units(letters: string): string {
  const runs = [...letters].map((_, first) =>
    [...letters.slice(first)].reduceRight(
      (rest, letter) => String.raw`\d{1,6}${letter}${rest && `(?:${rest})?`}`,
      "",
    ),
  );
  return `(?:${runs.join("|")})`;
}

const OCTET = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const HEX = "[0-9a-fA-F]";
/** Up to `count` groups of an IPv6 address. */
const groups = (count: number) => (count === 0 ? "" : `(?:${HEX}{1,4}(?::${HEX}{1,4}){0,${count - 1}})?`);
const SHORT_IPV6 = Array.from({ length: 8 }, (_, before) => `${groups(before)}::${groups(7 - before)}`);

const LABEL = "[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*";
/** Two hyphens in the third and fourth places would make it Punycode, which no pattern can check. */
const SHORT_LABEL = "(?![a-zA-Z0-9-]{2}--)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,28}[a-zA-Z0-9])?";
const URI_CHAR = String.raw`(?:[\w.~!$&'()*+,;=:@-]|%${HEX}{2})`;
const AUTHORITY = String.raw`//${LABEL}(?:\.${LABEL})*(?::\d{1,4}|:[1-5]\d{4})?`;
const URI_END = String.raw`(?:/${URI_CHAR}*)*(?:\?(?:${URI_CHAR}|[/?])*)?(?:#(?:${URI_CHAR}|[/?])*)?`;
const BASE64 = "[A-Za-z0-9+/]";

const uuid = (version: string, variant = "[89abAB]") =>
  `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-${variant}${HEX}{3}-${HEX}{12}`;

const PATTERNS = {
  date: DATE,
  time: TIME,
  "date-time": `${DATE}T${TIME}`,
  duration: String.raw`P(?:\d{1,6}W|${units("YMD")}(?:T${units("HMS")})?|T${units("HMS")})`,
  email: String.raw`[\w'+-]+(?:\.[\w'+-]+)*@(?:${LABEL}\.)+[a-zA-Z]{2,}`,
  hostname: String.raw`${SHORT_LABEL}(?:\.${SHORT_LABEL}){0,7}`,
  ipv4: String.raw`${OCTET}(?:\.${OCTET}){3}`,
  ipv6: `${HEX}{1,4}(?::${HEX}{1,4}){7}|${SHORT_IPV6.join("|")}`,
  uri: `[a-z][a-z0-9+.-]*:(?:${AUTHORITY}|//(?=/)|/?${URI_CHAR}+)${URI_END}`,
  uuid: uuid(HEX, HEX),
  uuid1: uuid("1"),
  uuid3: uuid("3"),
  uuid4: uuid("4"),
  uuid5: uuid("5"),
  uuid7: uuid("7"),
  byte: `(?:${BASE64}{4})*(?:${BASE64}{2}==|${BASE64}{3}=)?`,
};

export const FORMAT_PATTERNS = new Map(
  Object.entries(PATTERNS).map(([name, body]) => [name, `^(?:${body})$`]),
);

/** These say how a string is used, and any string fits them. */
export const OPEN_FORMATS = new Set(["password", "binary", "path"]);
