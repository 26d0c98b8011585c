import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { checksum } from "../../src/ipam/index/hash-file.ts";
import { SEED } from "../support/effort.ts";
import { addressesOf, expectError, leases, LEASES, newNode, SAVED_CONFIGS, type Pod } from "../support/index.ts";
import { footprint, stateFiles } from "./support/footprint.ts";
import { WITH_RULES } from "./support/setups.ts";

const { config } = WITH_RULES;
/** Room for five pods, so that the allocator soon comes round to the addresses in use. */
const SMALL_SUBNET = { ...WITH_RULES.node!.subnet, FLANNEL_SUBNET: "10.244.1.1/29" };

const FILES: Record<string, (pod: Pod) => string> = {
  index: () => `${LEASES}/.flannelette/cbr0/index`,
  record: (pod) => `${LEASES}/.flannelette/cbr0/attachments/${pod.id}:eth0`,
  "subnet claim": () => `${LEASES}/.flannelette/.subnets/10.244.1.0_29`,
  "saved entries": (pod) => `${SAVED_CONFIGS}/.flannelette/${pod.id}`,
  "saved config": (pod) => `${SAVED_CONFIGS}/${pod.id}`,
  cursor: () => `${LEASES}/cbr0/last_reserved_ip.0`,
};

function noise(length: number) {
  return createHash("shake256", { outputLength: length }).update(String(SEED)).digest();
}

function fromTheFuture(content: Buffer) {
  const text = content.toString("latin1").replace(/("version":|flannelette index |flannelette subnet )1/, "$12");
  const bytes = Buffer.from(text, "latin1");
  // A later release's index would have a valid checksum.
  if (text.includes("flannelette index")) bytes.writeUInt32LE(checksum(bytes.subarray(0, 100), 0), 0);
  return bytes;
}

/** `earlier` is the file as it was some calls ago. Undefined removes the file. */
const DAMAGE: Record<string, (content: Buffer, earlier: Buffer) => Buffer | undefined> = {
  missing: () => undefined,
  empty: () => Buffer.alloc(0),
  "cut in half": (content) => content.subarray(0, content.length >> 1),
  zeroed: (content) => Buffer.alloc(content.length),
  garbled: (content) => noise(content.length),
  "garbled after its start": (content) => Buffer.concat([content.subarray(0, content.length >> 2), noise(2048)]),
  stale: (_content, earlier) => earlier,
  "from a future version": fromTheFuture,
};

/** Two pods, the first of which had another address before. One of its files, or of the network's, is then damaged. */
async function damagedNode(file: string, damage: string) {
  const node = await newNode({ subnet: SMALL_SUBNET });
  const [pod, bystander] = node.pods(2);
  const path = FILES[file](pod);
  node.add(pod, config);
  const earlier = readFileSync(node.path(path));
  node.del(pod, config);
  const results = [node.add(pod, config), node.add(bystander, config)];

  const damaged = DAMAGE[damage](readFileSync(node.path(path)), earlier);
  if (damaged === undefined) node.remove(path);
  else node.write(path, damaged, 0o600);
  // A later release's lines are not ours to drop.
  const isKept = file === "saved entries" && damage === "from a future version";
  const remains = () => footprint(node).filter((line) => !(isKept && line.startsWith(`file ${path} `)));
  return { node, pod, bystander, results, remains };
}

test("the cases below cover every kind of file that an ADD writes, leases and their lock aside", async () => {
  const node = await newNode({ subnet: { FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: "10.244.1.1/29" } });
  const pod = node.pod();
  node.add(pod, config);
  const covered = Object.values(FILES).map((pathOf) => pathOf(pod));
  expect(stateFiles(node)).toEqual([...covered, `${LEASES}/cbr0/10.244.1.2`, `${LEASES}/cbr0/lock`].sort());
});

describe.for(Object.keys(FILES))("the %s", (file) => {
  describe.for(Object.keys(DAMAGE))("%s", (damage) => {
    test("does not keep DEL from removing its pod, and only that", async () => {
      const { node, pod, bystander, results, remains } = await damagedNode(file, damage);
      node.del(pod, config, { netns: "" });
      expect(Object.keys(leases(node))).toEqual(addressesOf(results[1]));
      node.check(bystander, config, results[1]);
      node.del(bystander, config);
      expect(remains()).toEqual([]);
    });

    test("lets no live pod's address go to another, and a dead pod's is taken back", async () => {
      const { node, pod, bystander, results, remains } = await damagedNode(file, damage);
      const [extra, ...others] = node.pods(4);
      const all = [...results, ...others.map((other) => node.add(other, config))];
      expect(new Set(all.flatMap(addressesOf)).size).toBe(10);
      expectError(node.fails("ADD", extra, config), 11, "no IP addresses available");
      node.check(pod, config, results[0]);

      node.vanish(pod);
      // A record that cannot be understood may say that the pod lives.
      if (file === "record" && damage === "from a future version") expectError(node.fails("ADD", extra, config), 11);
      else expect(addressesOf(node.add(extra, config))[0]).toBe(addressesOf(results[0])[0]);
      await Promise.all([pod, bystander, extra, ...others].map((each) => node.cniAsync("DEL", each, config)));
      expect(remains()).toEqual([]);
    });
  });
});

test.for(["missing", "empty"])("a live pod's lease that is %s is written again", async (damage) => {
  const node = await newNode({ subnet: SMALL_SUBNET });
  const [extra, ...pods] = node.pods(6);
  for (const pod of pods) node.add(pod, config);
  const before = leases(node);
  const path = `${LEASES}/cbr0/10.244.1.3`;
  if (damage === "missing") node.remove(path);
  else node.write(path, "");
  expectError(node.fails("ADD", extra, config), 11, "no IP addresses available");
  expect(leases(node)).toEqual(before);
});

test.for(Object.keys(DAMAGE).slice(0, 5))("DEL frees an address whose lease is %s", async (damage) => {
  const node = await newNode({ subnet: { ...SMALL_SUBNET, FLANNEL_SUBNET: "10.244.1.1/30" } });
  const [pod, next] = node.pods(2);
  node.add(pod, config);
  const path = `${LEASES}/cbr0/10.244.1.2`;
  const damaged = DAMAGE[damage](readFileSync(node.path(path)), Buffer.alloc(0));
  if (damaged === undefined) node.remove(path);
  else node.write(path, damaged);
  node.del(pod, config);
  // A file that seems to name someone else stays until it is in the way.
  expect(addressesOf(node.add(next, config))).toContain("10.244.1.2");
  node.del(next, config);
  expect(footprint(node)).toEqual([]);
});
