import { expect } from "vitest";
import {
  addressesOf,
  bridgeConfig,
  expectNothingLeft,
  flannelConfig,
  hostLocalConfig,
  SUBNET_FILE,
  test,
} from "../../support/index.ts";

const LOG = "/run/log/cni.log";
const MIB = 1 << 20;
const CONFIG = flannelConfig({}, { logFile: LOG });

const entries = (node) =>
  node
    .read(LOG)
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));

test.for([flannelConfig(), bridgeConfig(), hostLocalConfig()])(
  "$type writes one JSON line for each call",
  (plain, { node, pod }) => {
    node.write(LOG, "");
    const config = { ...plain, logFile: LOG };
    const asKubernetes = { args: "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web" };
    const result = node.add(pod, config, asKubernetes);
    node.check(pod, config, result, asKubernetes);
    node.del(pod, config, asKubernetes);

    const [added, ...later] = entries(node);
    expect(added).toEqual({
      time: expect.stringMatching(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/),
      verb: "ADD",
      network: config.name,
      container: pod.id,
      interface: "eth0",
      pod: "shop/web",
      addresses: [expect.stringContaining(addressesOf(result)[0])],
      durationMs: expect.any(Number),
    });
    expect(later).toMatchObject([
      { verb: "CHECK", pod: "shop/web" },
      { verb: "DEL", pod: "shop/web" },
    ]);
  },
);

test("a failure is logged with its cause", ({ node, pod }) => {
  node.write(LOG, "");
  node.remove(SUBNET_FILE);
  node.fails("ADD", pod, CONFIG);
  const [entry] = entries(node);
  expect(JSON.stringify(entry.error)).toContain("failed to load flannel 'subnet.env' file");
});

test("concurrent calls do not mix their lines", async ({ node }) => {
  node.write(LOG, "");
  const pods = node.pods(8);
  await Promise.all(pods.map((pod) => node.cniAsync("ADD", pod, CONFIG)));
  expect(
    entries(node)
      .map((entry) => entry.container)
      .sort(),
  ).toEqual(pods.map((pod) => pod.id).sort());
});

test("at 1 MiB the log replaces its one predecessor", ({ node, pod }) => {
  node.write(`${LOG}.1`, "oldest\n");
  node.write(LOG, `"${"x".repeat(MIB - 4096)}"\n`);
  node.add(pod, CONFIG);
  expect(entries(node)).toHaveLength(2);

  node.write(LOG, `"${"x".repeat(MIB)}"\n`);
  node.del(pod, CONFIG);
  expect(entries(node)).toMatchObject([{ verb: "DEL" }]);
  expect(node.read(`${LOG}.1`)).toHaveLength(MIB + 3);
  expect(node.list("/run/log")).toEqual(["cni.log", "cni.log.1"]);
});

test.for([
  ["is a directory", `mkdir -p ${LOG}`],
  ["is on a read-only disk", "mkdir /run/log; mount -t tmpfs -o ro tmpfs /run/log"],
  [
    "is on a full disk",
    "mkdir /run/log; mount -t tmpfs -o size=4k tmpfs /run/log; head -c 4096 /dev/zero >/run/log/fill",
  ],
  ["is a pipe that nobody reads", `mkdir /run/log; mkfifo ${LOG}`],
])("a log that %s never fails a pod", ([, script], { node, pod }) => {
  node.sh(script);
  expect(addressesOf(node.add(pod, CONFIG, { timeoutMs: 30_000 }))).toEqual(["10.244.1.2"]);
  node.del(pod, CONFIG);
  expectNothingLeft(node, pod);
});
