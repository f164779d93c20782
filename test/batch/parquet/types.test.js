// Files from pandas, pyarrow, Polars and DuckDB are readable in a prompt, and come back with the same rows and types.
import { beforeAll, expect, test } from "vitest";
import { python } from "../pandas.js";
import { filesMadeBy } from "../tables.js";
import { promptsOf, tableOf, writeAnswered } from "./copy.js";

// The second row of each table is all null.
const made = await filesMadeBy(String.raw`
import duckdb, polars as pl, uuid, warnings
from datetime import date, datetime as moment, time, timedelta
from decimal import Decimal
warnings.simplefilter("ignore")

def periods(frequency): return pd.PeriodIndex(["2024-03-08 14:05:06", None, "1969-11-04"], freq=frequency)
moments = pd.to_datetime(["2024-03-31 03:00", None, "1969-12-31 23:59:59.123456789"], format="ISO8601")
frame = pd.DataFrame({
    "id": pd.array([1, None, 3], "Int64"),
    "text": pd.array(["a", None, ""], "string"),
    "float": [-0.0, None, 1e300],
    "flag": pd.array([True, None, False], "boolean"),
    "byte": pd.array([255, None, 0], "UInt8"),
    "wait": pd.to_timedelta(["1 day 02:03:04.5", None, "-90min"]),
    "seconds": pd.to_timedelta(["2 days", None, "0s"]).as_unit("s"),
    "local": moments,
    "last": [pd.Timestamp.max, None, pd.Timestamp.min],
    "prague": moments.tz_localize("Europe/Prague"),
    "offset": moments.tz_localize("-03:30"),
    "utc": moments.tz_localize("UTC"),
    "size": pd.Categorical(["large", None, "small"], ["small", "medium", "large"], ordered=True),
    "band": pd.arrays.IntervalArray.from_tuples([(0, 1.5), None, (2, 3)], closed="right"),
    **{frequency: periods(frequency) for frequency in ["Y", "Q", "Q-MAR", "M", "W", "W-WED", "B", "D", "h", "15min", "ms"]},
    "tags": [["x", None], None, []],
})
frame.to_parquet("pandas.parquet")
frame.set_index(["text", "prague"]).to_parquet("pandas index.parquet")
pd.DataFrame({"id": [1], 2023: [2], 2024: [3]}).to_parquet("pandas mixed names.parquet")
pd.DataFrame({"id": ["x", "y"], "year": [2023, 2024], "n": [1, 2]}).pivot(index="id", columns="year", values="n").to_parquet("pandas pivot.parquet")
frame[:0].to_parquet("pandas empty.parquet")

columns = {
    "id": pa.array([1, None, 3]),
    "half": pa.array([0.5, None, -2.0]).cast(pa.float16()),
    "wide": pa.array([Decimal("-" + "9" * 70 + ".5"), None, Decimal(0)], pa.decimal256(72, 1)),
    "bytes": pa.array([b"a\0b", None, b"plain"], pa.large_binary()),
    "uuid": pa.array([uuid.UUID(int=1).bytes, None, b"0123456789abcdef"], pa.uuid()),
    "json": pa.array(['{"a": 1}', None, "[]"], pa.json_()),
    "far": pa.array([2**31 - 2, None, -2**31], pa.date32()),
    "vector": pa.array([[0.1, 2], [None, None], [3, 4]], pa.list_(pa.float32(), 2)),
    "waits": pa.array([[timedelta(hours=1)], None, [None]], pa.large_list(pa.duration("ms"))),
    "ranks": pa.array([[(2, "b"), (1, None)], None, []], pa.map_(pa.int32(), pa.string())),
    "keys": pa.array([[("__proto__", 1)], None, [("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8())),
    "pairs": pa.array([[([1], 2)], None, []], pa.map_(pa.list_(pa.int8()), pa.int8())),
    "point": pa.array([{"2": 1, "1": 2, "a.b": 3}, None, {}], pa.struct([(name, pa.int8()) for name in ["2", "1", "a.b"]])),
    "strict": pa.array([{"a": [1]}, None, {"a": []}], pa.struct([pa.field("a", pa.list_(pa.field("element", pa.int8(), False)), False)])),
}
pq.write_table(pa.table(columns), "pyarrow.parquet")
pq.write_table(pa.table(columns), "pyarrow bare.parquet", store_schema=False, data_page_version="2.0", compression="lz4")
spark = pa.array([moment(9999, 12, 31, 23, 59, 59, 999999), None, moment(1, 1, 1)])
pq.write_table(pa.table({"id": [1, None, 3], "until": spark}), "int96.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
nulls = {"id": pa.nulls(3, pa.string()), "n": pa.nulls(3, pa.int64()), "flag": pa.nulls(3, pa.bool_()), "nothing": pa.nulls(3)}
pq.write_table(pa.table(nulls), "nulls.parquet", compression="lz4")
pq.write_table(pa.table(nulls), "nulls 2.parquet", compression="lz4", data_page_version="2.0")

def series(first, last, type=None): return pl.Series([first, None, last], dtype=type)
polars = pl.DataFrame({
    "id": series(1, 2**64 - 1, pl.UInt64),
    "text": series("a", ""),
    "bytes": series(b"\xff", b""),
    "float": series(0.1, float("inf"), pl.Float32),
    "flag": series(True, False),
    "price": series(Decimal("1.10"), Decimal("-0.01"), pl.Decimal(38, 2)),
    "day": series(date(2024, 2, 29), date(1, 1, 1)),
    "clock": series(time(1, 2, 3), time(23, 59, 59, 999999)),
    "wait": series(timedelta(days=3, seconds=1), timedelta(days=-1, seconds=-1)),
    "tokyo": series(moment(2024, 1, 1, 9), moment(1880, 1, 1)).dt.replace_time_zone("Asia/Tokyo"),
    "kind": series("b", "a", pl.Categorical),
    "size": series("large", "small", pl.Enum(["small", "medium", "large"])),
    "kinds": series(["b", "a"], [], pl.List(pl.Categorical)),
    "owner": series({"name": "Zoë", "waits": [timedelta(0)]}, {"name": None, "waits": None}),
    "nothing": series(None, None),
})
polars.write_parquet("polars.parquet")
polars.with_columns(pl.all().exclude("nothing", "owner").gather([1, 1, 1])).write_parquet("polars nulls.parquet", compression="lz4")

values = {
    "id": ("1::tinyint", "3"),
    "huge": ("18446744073709551615::ubigint", "0"),
    "price": ("1.10::decimal(4, 2)", "-0.01"),
    "total": ("1.1::decimal(38, 10)", "-1"),
    "text": ("'a'", "''"),
    "size": ("'large'::enum('small', 'large')", "'small'"),
    "uuid": ("'00000000-0000-0000-0000-000000000001'::uuid", "null"),
    "json": ("""'{"a": 1}'::json""", "'[]'"),
    "day": ("date 'infinity'", "date '-infinity'"),
    "stamp": ("timestamp 'infinity'", "timestamp '290000-01-01'"),
    "zoned": ("timestamptz '-infinity'", "timestamptz '2024-01-01 12:00:00+02'"),
    "nanos": ("timestamp_ns 'infinity'", "timestamp_ns '2024-01-01 00:00:00.000000001'"),
    "clock": ("time '24:00:00'", "time '01:02:03'"),
    "span": ("interval '14 months 3 days 04:05:06.789'", "interval '30 hours'"),
    "days": ("[date 'infinity', null]", "[]"),
    "ranks": ("map {2: 'b', 1: null}", "map {}"),
    "owner": ("{name: 'Zoë', span: interval '1 day'}", "{name: null, span: null}"),
}
def copy(name, values, options=""):
    first, last = (", ".join(pair[at] for pair in values.values()) for at in [0, 1])
    rows = f"values ({first}), ({', '.join(['null'] * len(values))}), ({last})"
    duckdb.sql(f"copy (from ({rows}) rows({', '.join(values)})) to '{name}.parquet' (format parquet {options})")
copy("duckdb", values)
copy("duckdb 2", values, ", parquet_version v2, compression lz4_raw")
copy("variant", {"id": ("1", "3"), "value": ("{a: 1, b: ['x']}::variant", "'text'::variant")})

# A later version of the format may give a column a type with a number that no reader knows yet: here, 31.
pq.write_table(pa.table({"id": pa.array([b"0123456789abcdef"], pa.uuid())}), "unknown.parquet", store_schema=False)
file = open("unknown.parquet", "rb").read()
assert file.count(b"\xec\0\0\0") == 1
length = int.from_bytes(file[-8:-4], "little") + 1
open("unknown.parquet", "wb").write(file[:-8].replace(b"\xec\0\0\0", b"\x0c\x3e\0\0\0") + length.to_bytes(4, "little") + b"PAR1")
`);

const FILES = [
  ...["pandas", "pandas index", "pandas mixed names", "pandas pivot", "pandas empty"],
  ...["pyarrow", "pyarrow bare", "int96", "nulls", "nulls 2", "unknown"],
  ...["polars", "polars nulls", "duckdb", "duckdb 2", "variant"],
];

const DUCKDB = {
  day: ["infinity", "-infinity"],
  stamp: ["infinity", "+290000-01-01 00:00:00"],
  zoned: ["-infinity", "2024-01-01 10:00:00Z"],
  nanos: ["infinity", "2024-01-01 00:00:00.000000001"],
  clock: ["24:00:00", "01:02:03"],
  span: ["1 year 2 months 3 days 04:05:06.789", "30:00:00"],
  days: ['["infinity",null]', "[]"],
  ranks: ['{"2":"b","1":null}', "{}"],
  owner: ['{"name":"Zoë","span":"1 day"}', '{"name":null,"span":null}'],
};

/** The first row and the last. */
const PROMPTS = {
  pandas: {
    wait: ["1 day 02:03:04.5", "-01:30:00"],
    seconds: ["2 days", "00:00:00"],
    last: ["2262-04-11 23:47:16.854775807", "1677-09-21 00:12:43.145224193"],
    prague: ["2024-03-31 03:00:00+02:00", "1969-12-31 23:59:59.123456789+01:00"],
    offset: ["2024-03-31 03:00:00-03:30", "1969-12-31 23:59:59.123456789-03:30"],
    size: ["large", "small"],
    band: ["(0, 1.5]", "(2, 3]"],
    Y: ["2024", "1969"],
    Q: ["2024Q1", "1969Q4"],
    "Q-MAR": ["2024Q4", "1970Q3"],
    M: ["2024-03", "1969-11"],
    W: ["2024-03-04/2024-03-10", "1969-11-03/1969-11-09"],
    "W-WED": ["2024-03-07/2024-03-13", "1969-10-30/1969-11-05"],
    B: ["2024-03-08", "1969-11-04"],
    D: ["2024-03-08", "1969-11-04"],
    "15min": ["2024-03-08 14:05:00", "1969-11-04 00:00:00"],
  },
  pyarrow: {
    bytes: ["base64:YQBi", "plain"],
    waits: ['["01:00:00"]', "[null]"],
    ranks: ['{"2":"b","1":null}', "{}"],
    keys: ['{"__proto__":1}', '[{"key":"a","value":1},{"key":"a","value":2}]'],
    pairs: ['[{"key":[1],"value":2}]', "[]"],
    point: ['{"2":1,"1":2,"a.b":3}', '{"2":null,"1":null,"a.b":null}'],
  },
  int96: { until: ["9999-12-31 23:59:59.999999", "0001-01-01"] },
  nulls: { id: ["", ""], nothing: ["", ""] },
  polars: {
    wait: ["3 days 00:00:01", "-1 day -00:00:01"],
    tokyo: ["2024-01-01 09:00:00+09:00", "1880-01-01 00:00:00+09:18:59"],
    size: ["large", "small"],
    owner: ['{"name":"Zoë","waits":["00:00:00"]}', '{"name":null,"waits":null}'],
  },
  duckdb: DUCKDB,
  "duckdb 2": DUCKDB,
  variant: { value: ['{"a":1,"b":["x"]}', "text"] },
};

test.each(Object.keys(PROMPTS))("%s: every row is kept, and its values are readable", async (name) => {
  const rows = Object.entries(PROMPTS[name]).map(([column, [first, last]]) => [column, [first, "", last]]);
  expect(promptsOf(await tableOf(made(`${name}.parquet`)))).toMatchObject(Object.fromEntries(rows));
});

/** For each file, the traceback of what differs in its copy. */
let faults;

beforeAll(async () => {
  const unwritten = {};
  for (const name of FILES) {
    await tableOf(made(`${name}.parquet`))
      .then((table) => writeAnswered(made(`${name}.out`), table))
      .catch((error) => Object.assign(unwritten, { [name]: error.stack }));
  }
  const printed = await python(
    `
import duckdb, polars as pl, polars.testing, traceback

def check(name):
    paths = [name + ".parquet", name + ".out"]
    # pyarrow cannot open a variant, and misreads the step between DuckDB's two infinities in its delta encoding.
    if name not in ["variant", "duckdb 2"]:
        before, after = (pq.read_table(path, coerce_int96_timestamp_unit="us") for path in paths)
        assert after.column_names == [*before.column_names, "answer"]
        for field in before.schema:
            assert after.field(field.name).equals(field, check_metadata=True), (after.field(field.name), field)
            assert after[field.name].equals(before[field.name]), (field, after[field.name], before[field.name])
    if name.startswith("pandas"):
        before, after = map(pd.read_parquet, paths)
        pd.testing.assert_frame_equal(after.drop(columns="answer"), before.rename(columns=str), check_names=name != "pandas pivot")
    if name.startswith("polars"):
        before, after = map(pl.read_parquet, paths)
        pl.testing.assert_frame_equal(after.drop("answer"), before)
    if name.startswith(("duckdb", "variant")):
        before, after = map(duckdb.read_parquet, paths)
        assert after.types[:-1] == before.types, after.types
        before, after = (table.select("columns(*)::varchar").fetchall() for table in [before, after])
        assert [row[:-1] for row in after] == before, after

faults = {}
for name in ${JSON.stringify(FILES)}:
    try: check(name)
    except BaseException: faults[name] = traceback.format_exc()
print(json.dumps(faults))`,
    made(""),
  );
  faults = { ...JSON.parse(printed), ...unwritten };
});

test.each(FILES)("%s comes back the same, to pyarrow, to its writer and to us", async (name) => {
  expect(faults[name]).toBeUndefined();
  const [before, after] = await Promise.all(
    [`${name}.parquet`, `${name}.out`].map((file) => tableOf(made(file))),
  );
  expect(after.rows.map((row) => row.slice(0, -1))).toEqual(before.rows);
});
