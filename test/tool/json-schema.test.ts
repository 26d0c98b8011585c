// The keys of each command's JSON, in their order, and the types of their values. Scripts rely on them.
import { expect, test } from "vitest";
import { publish, tcp } from "../support/host-ports.ts";
import { CNI_PATH, type TestNode } from "../support/index.ts";
import { clusterWithPods } from "./fixes.ts";
import { CONFLIST, FLANNEL, stockNode, tool } from "./support.ts";

// A string names the allowed types, a list holds the schema of its items, and a key that ends in "?" may be absent.
const [text, number, boolean] = ["string", "number", "boolean"];
const [textOrNull, numberOrNull] = ["string null", "number null"];

const common = { ok: boolean, "error?": text, "distribution?": { name: text, confDir: text, binDirs: [text] } };
const findings = [{ severity: text, id: text, summary: text, evidence: text, fix: text, repairable: boolean }];
const fileChanges = { dryRun: boolean, changes: [{ action: text, path: text }] };
const lease = {
  ...{ network: text, address: text, namespace: textOrNull, pod: textOrNull, container: textOrNull },
  ...{ interface: textOrNull, veth: textOrNull, state: text, "reason?": text },
};

const SCHEMAS = {
  install: { ...fileChanges, findings },
  uninstall: {
    ...fileChanges,
    "handedOver?": number,
    cleanUp: [text],
    remains: [{ path: text, description: text, command: text, safe: text }],
    findings,
  },
  doctor: {
    ...{
      host: text,
      "node?": textOrNull,
      version: text,
      time: text,
      config: textOrNull,
      shadowed: [text],
    },
    ...{ problems: number, warnings: number, areas: [{ name: text, status: text, summary: text }], findings },
    skipped: [text],
    paths: [
      {
        kind: text,
        pod: textOrNull,
        from: text,
        to: text,
        port: textOrNull,
        service: textOrNull,
        verdict: text,
        finding: textOrNull,
      },
    ],
  },
  probe: {
    ...{ config: text, addresses: [text], mtu: number, timeLimitSeconds: number, untried: [text], failures: number },
    results: [
      {
        ...{ kind: text, name: textOrNull, address: text, node: textOrNull, result: text, sent: number },
        ...{ received: number, roundTripMs: numberOrNull, largestPacket: numberOrNull, note: textOrNull },
      },
    ],
  },
  repair: {
    dryRun: boolean,
    changes: [{ action: text, kind: text, network: text, subject: text, state: text }],
    failures: [text],
    findings,
    skipped: [text],
  },
  leases: {
    ranges: [{ network: text, range: text, capacity: number, used: number, dead: number }],
    // `hostPorts` is null for a user who cannot read the firewall.
    leases: [
      { ...lease, hostPorts: [{ protocol: text, hostIP: textOrNull, hostPort: number, containerPort: number }] },
    ],
  },
  gc: { dryRun: boolean, reclaimed: [lease], unknown: number, reasons: [text] },
  metrics: { metrics: [{ name: text, labels: "object", value: number }] },
};

function expectSchema(value, schema, path: string) {
  if (typeof schema === "string") {
    expect(schema.split(" "), path).toContain(value === null ? "null" : typeof value);
  } else if (Array.isArray(schema)) {
    expect(value, path).toBeInstanceOf(Array);
    for (const item of value) expectSchema(item, schema[0], `${path}[]`);
  } else {
    const keys = Object.keys(schema).map((key) => key.replace("?", ""));
    const wanted = keys.filter((key) => key in schema || key in value);
    expect(Object.keys(value), path).toEqual(wanted);
    for (const key of wanted) expectSchema(value[key], schema[key] ?? schema[`${key}?`], `${path}.${key}`);
  }
}

function checkedJson(node: TestNode, command: string, ...args: string[]) {
  const { stdout } = tool(node, command, ...args, "--json");
  const json = JSON.parse(stdout);
  expectSchema(json, { ...common, ...SCHEMAS[command] }, command);
  expect(stdout.match(/^ {4}"/gm), "no key is repeated").toHaveLength(Object.keys(json).length);
  return json;
}

test("each command prints the keys of its schema", async () => {
  const { one, pods } = await clusterWithPods();
  one.must(["cp", "--remove-destination", FLANNEL, `${CNI_PATH}/portmap`]);
  publish(one, one.pod("web"), [tcp(8080)], { backend: "nftables" });
  one.vanish(pods[1]);
  one.write("/opt/nodes.json", JSON.stringify({ items: [{ metadata: { name: "stranger" } }] }));

  const doctor = checkedJson(one, "doctor", "--nodes", "/opt/nodes.json");
  expect(doctor.node).toBeNull();
  const { ranges, leases } = checkedJson(one, "leases");
  // An empty list would pass any schema.
  const lists = {
    findings: doctor.findings,
    paths: doctor.paths,
    ranges,
    hostPorts: leases.flatMap((entry) => entry.hostPorts),
    metrics: checkedJson(one, "metrics").metrics,
    results: checkedJson(one, "probe").results,
    reclaimed: checkedJson(one, "gc", "--dry-run").reclaimed,
    repairs: checkedJson(one, "repair", "--dry-run").changes,
    changes: checkedJson(one, "install").changes,
    remains: checkedJson(one, "uninstall", "--dry-run").remains,
  };
  for (const [name, list] of Object.entries(lists)) expect(list, name).not.toEqual([]);
});

test("a failure adds `error`, and a distribution's directories add `distribution`", async () => {
  const node = await stockNode();
  node.remove(CONFLIST);
  node.write("/var/lib/rancher/rke2/agent/etc/cni/net.d/10-flannel.conflist", "{");
  const json = JSON.parse(tool(node, "leases", "--json").stdout);
  expect(Object.keys(json)).toEqual(["ok", "error", "distribution"]);
  expectSchema(json, common, "leases");
});
