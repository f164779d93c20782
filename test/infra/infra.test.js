// What can be known about infra/ with no container engine and no cluster.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { parseEnv } from "node:util";
import { validate } from "dockerfile-utils";
import { describe, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { PACKED_VALUE_BYTES } from "../../dist/queue/job/record.js";
import { parseAddress } from "../../dist/store/s3/address.js";
import { SEAWEEDFS_VERSION } from "../support/s3.js";

const require = createRequire(import.meta.url);
const at = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const read = (path) => readFileSync(at(`infra/${path}`), "utf8");
const plateau = (args, env) =>
  execFileSync(process.execPath, [at("dist/cli/main.js"), ...args], {
    encoding: "utf8",
    env: { ...process.env, ...env },
  });

const dockerfile = read("Dockerfile");
const stages = Object.fromEntries(
  dockerfile
    .split(/^FROM /m)
    .slice(1)
    .map((stage) => [/ AS (\S+)/.exec(stage)[1], stage]),
);
const compose = parse(read("compose.yaml"), { merge: true });
const kustomization = parse(read("kubernetes/kustomization.yaml"));
const manifests = kustomization.resources.flatMap((file) =>
  parseAllDocuments(read(`kubernetes/${file}`)).map((document) => document.toJS()),
);
const workerEnv = parseEnv(read("kubernetes/worker.env"));

const manifest = (kind, name) => manifests.find((each) => each.kind === kind && each.metadata.name === name);
const containerOf = (workload) => workload.spec.template.spec.containers[0];
const envOf = (workload) =>
  Object.fromEntries(containerOf(workload).env.map(({ name, value }) => [name, value]));

describe("the Dockerfile", () => {
  test("passes a linter that can fail", () => {
    expect(validate(dockerfile)).toEqual([]);
    expect(validate(dockerfile.replace("WORKDIR", "WORKDIRE"))).not.toEqual([]);
  });

  test.each(["api", "cpu", "cuda"])("ends %s as a user that is not root", (target) => {
    expect(stages[target].match(/^USER .*/gm).at(-1)).toBe("USER 1000:1000");
  });

  test("gives the cuda image machine code for sm_80 and sm_90, from the toolkit of its own CUDA version", () => {
    const defaults = Object.fromEntries(
      [...dockerfile.matchAll(/^ARG (\w+)=(.+)$/gm)].map((match) => match.slice(1)),
    );
    const expanded = (stage) => stages[stage].replace(/\$\{(\w+)\}/g, (_, name) => defaults[name]);
    expect(expanded("machine-code")).toContain("main.js build-cuda --arch 80,90\n");
    expect(plateau(["build-cuda", "--help"])).toContain("--arch");
    const imageOf = (stage) => expanded(stage).split(" ")[0];
    expect(imageOf("machine-code")).toBe(imageOf("cuda").replace("runtime", "devel"));

    for (const stage of ["machine-code", "cuda"])
      expect(stages[stage]).toContain("XDG_CACHE_HOME=/app/cache");
    expect(stages["files-cuda"]).toContain(
      "COPY --from=machine-code /app/cache/plateau/cuda cache/plateau/cuda",
    );
    expect(stages.cuda).toContain("COPY --from=files-cuda /app /app");
  });

  test("copies only what exists and is in its build context", () => {
    const sources = [...dockerfile.matchAll(/^COPY (?!--)(.+) \S+$/gm)].flatMap(([, list]) =>
      list.split(" "),
    );
    const context = read("Dockerfile.dockerignore").split("\n");
    expect(sources).toContain("native");
    expect(sources.filter((path) => !existsSync(at(path)) || !context.includes(`!${path}`))).toEqual([]);
  });
});

describe("compose", () => {
  test("builds targets that exist, and sends telemetry along ports that listen", () => {
    const { api, worker } = compose.services;
    expect(Object.keys(stages)).toEqual(expect.arrayContaining([api.build.target, worker.build.target]));
    const { receivers, exporters } = parse(read("collector.yaml"));
    const { hostname, port } = new URL(worker.environment.OTEL_EXPORTER_OTLP_ENDPOINT);
    expect(receivers.otlp.protocols.http.endpoint).toBe(`0.0.0.0:${port}`);
    expect(compose.services).toHaveProperty(hostname);
    expect(compose.services).toHaveProperty(exporters["otlp/jaeger"].endpoint.split(":")[0]);
  });

  test("has two APIs on one bucket, behind a proxy, with no volume in common", () => {
    const { api, proxy, s3, bucket } = compose.services;
    expect([api.deploy.replicas, api.ports, api.volumes]).toEqual([2, undefined, ["/data"]]);
    const [config] = proxy.volumes[0].split(":");
    expect(read(config)).toContain(`dynamic a api ${/^EXPOSE (\d+)/m.exec(stages.api)[1]}`);
    expect(compose.services[new URL(api.environment.AWS_ENDPOINT_URL).hostname]).toBe(s3);
    expect(api.environment).toMatchObject(s3.environment);
    expect(bucket.command[0]).toContain(
      `create -name ${parseAddress(api.environment.PLATEAU_STORE).bucket}"`,
    );
    expect(s3.image).toBe(`chrislusf/seaweedfs:${SEAWEEDFS_VERSION}`);
    expect(s3.command).toContain("-master.telemetry=false");
  });

  test("publishes ports on loopback only", () => {
    const ports = Object.values(compose.services).flatMap((service) => service.ports ?? []);
    expect(new Set(ports.map((port) => port.split(":")[0]))).toEqual(new Set(["127.0.0.1"]));
  });
});

describe("Kubernetes", () => {
  function modelOf({ apiVersion, kind }) {
    const library = apiVersion.startsWith("keda") ? "@kubernetes-models/keda" : "kubernetes-models";
    return require(`${library}/${apiVersion}/${kind}`)[kind];
  }

  test.each(manifests.map((each) => [each.kind, each.metadata.name, each]))(
    "%s %s fits its schema, and a broken one does not",
    (_kind, _name, each) => {
      const Model = modelOf(each);
      new Model(each).validate();
      expect(() => new Model({ ...each, spec: 7 }).validate()).toThrow();
    },
  );

  test("two APIs need a store, claim no volume, and are never both taken down", () => {
    const api = manifest("Deployment", "api");
    const { replicas, strategy, selector, template } = api.spec;
    expect([replicas, strategy.rollingUpdate.maxUnavailable]).toEqual([2, 0]);
    expect(manifest("PodDisruptionBudget", "api").spec).toEqual({ maxUnavailable: 1, selector });
    expect(template.spec.volumes).toEqual([{ name: containerOf(api).volumeMounts[0].name, emptyDir: {} }]);
    const { valueFrom } = containerOf(api).env.find(({ name }) => name === "PLATEAU_STORE");
    expect(valueFrom.secretKeyRef).toEqual({
      ...containerOf(api).envFrom[0].secretRef,
      key: "PLATEAU_STORE",
    });
  });

  test("KEDA scales the workers from zero, on the backlog of the model that they serve", () => {
    const { scaleTargetRef, minReplicaCount, triggers } = manifest("ScaledObject", "worker").spec;
    expect(containerOf(manifest("Deployment", scaleTargetRef.name)).args[0]).toBe("worker");
    expect(minReplicaCount).toBe(0);
    const { port } = manifest("Service", "api").spec.ports[0];
    expect(triggers[0].metadata).toMatchObject({
      url: `http://api.${kustomization.namespace}.svc:${port}/metrics`,
      valueLocation: `plateau_backlog{model="${workerEnv.PLATEAU_MODEL_NAME}"}`,
      targetValue: workerEnv.PLATEAU_SLOTS,
    });
  });

  test("each memory limit holds its plan; for the workers', run worker-memory.js", {
    timeout: 900_000,
  }, () => {
    const patch = parse(read(`kubernetes/${kustomization.patches[0].path}`));
    const plan = JSON.parse(plateau(["plan", "--json"], { ...workerEnv, ...envOf(patch) }));
    expect(plan.kv_tokens).toBe(Number(workerEnv.PLATEAU_KV_TOKENS));
    const limitOf = (owner) => Number.parseInt(containerOf(owner).resources.limits.memory, 10) * 2 ** 20;
    expect(plan.container_bytes).toBeLessThanOrEqual(limitOf(patch));
    const inWholeMib = (bytes) => Math.ceil(bytes / 2 ** 20) * 2 ** 20;
    expect(inWholeMib(plan.api.total_bytes)).toBe(limitOf(manifest("Deployment", "api")));
    expect(inWholeMib(plan.redis.total_bytes)).toBe(limitOf(manifest("StatefulSet", "redis")));
  });
});

test.each(["api", "worker"])("`plateau %s` reads every variable that it is given", (role) => {
  const given = Object.keys({
    ...compose.services[role].environment,
    ...envOf(manifest("Deployment", role)),
    ...(role === "worker" && workerEnv),
  }).concat(stages[role === "api" ? "api" : "cuda"].match(/PLATEAU_\w+/g));
  const known = plateau([role, "--help"]).match(/PLATEAU_\w+/g);
  expect(known).toEqual(expect.arrayContaining(given.filter((name) => name.startsWith("PLATEAU_"))));
});

test("each Redis is durable, evicts nothing and packs records", () => {
  for (const words of [compose.services.redis.command, containerOf(manifest("StatefulSet", "redis")).args]) {
    expect(words.join(" ")).toContain("--appendonly yes --appendfsync always --maxmemory-policy noeviction");
    expect(words.join(" ")).toContain(`--hash-max-ziplist-value ${PACKED_VALUE_BYTES}`);
  }
});
