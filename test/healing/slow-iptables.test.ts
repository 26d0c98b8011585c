// iptables can be slow, or stuck behind its lock. That must hold up no call but the one that needs it.
import { describe, expect } from "vitest";
import { toolPath } from "../../scripts/tools/index.ts";
import { chooseIptables, rendered, UpstreamFlannel } from "../differential/support/upstream.ts";
import { effort } from "../support/effort.ts";
import { addressesOf, flannelConfig, leases, test, type TestNode } from "../support/index.ts";
import { CONFIG, LEASE_DIRECTORY, MASQUERADING, useSubnet } from "./support.ts";

const RUNS = "/run/iptables-runs";
const GATE = "/run/gate";
const THROUGH_IPTABLES = flannelConfig({ ipMasq: true, ipMasqBackend: "iptables" });

/**
 * A node on iptables-legacy whose nat table is in use. On the PATH that it returns, each program notes its run, and
 * waits for as long as the file GATE exists.
 */
function watchedIptables(node: TestNode) {
  node.sh("iptables-legacy -t nat -N KUBE-SERVICES");
  node.write(RUNS, "");
  for (const suffix of ["", "-save", "-restore"]) {
    const script = `#!/bin/sh\necho "iptables${suffix} $*" >>${RUNS}\nwhile [ -e ${GATE} ]; do /bin/sleep 0.02; done\n`;
    node.write(`/run/watched/iptables${suffix}`, `${script}exec ${toolPath(`iptables-legacy${suffix}`)} "$@"\n`, 0o755);
  }
  return { env: { PATH: "/run/watched" } };
}

const runs = (node: TestNode) => node.read(RUNS).split("\n").filter(Boolean);

describe("the DEL of a vanished pod runs no program, and nor does its repeat,", () => {
  test.for([
    ["with the stock config", "flannelette"],
    ["that upstream added with the stock config", "upstream"],
  ] as const)("%s", ([, author], { node, pod }) => {
    const watched = watchedIptables(node);
    useSubnet(node, 24)[author](pod);
    node.vanish(pod);
    for (const _ of [1, 2]) node.del(pod, CONFIG, watched);
    expect(leases(node)).toEqual({});
    expect(runs(node)).toEqual([]);
  });
});

test("the DEL of a vanished pod whose config asked for nftables runs no program", ({ node, pod }) => {
  const watched = watchedIptables(node);
  node.add(pod, flannelConfig({ ipMasq: true, ipMasqBackend: "nftables" }), watched);
  node.write(RUNS, "");
  node.vanish(pod);
  node.del(pod, MASQUERADING, watched);
  expect(runs(node)).toEqual([]);
});

test.for(["DEL", "GC", "ADD"])(
  "while %s waits for iptables, the lease stays and other pods come and go",
  async (verb, { node }) => {
    const watched = watchedIptables(node);
    const [dead, heir, bystander] = node.pods(3);
    const [address] = addressesOf(node.add(dead, THROUGH_IPTABLES, watched));
    node.vanish(dead);
    node.write(RUNS, "");
    node.write(GATE, "");

    const slow = {
      DEL: () => node.cniAsync("DEL", dead, THROUGH_IPTABLES, watched),
      GC: () => node.cniAsync("GC", undefined, { ...THROUGH_IPTABLES, cniVersion: "1.1.0" }, watched),
      ADD: () => node.cniAsync("ADD", heir, CONFIG, { ...watched, args: `IP=${address}` }),
    }[verb]();
    await expect.poll(() => runs(node).length, { timeout: 30_000 }).toBeGreaterThan(0);
    node.must(["flock", "--nonblock", `${LEASE_DIRECTORY}/lock`, "true"]);
    node.add(bystander, CONFIG);
    node.del(bystander, CONFIG);
    expect(leases(node)[address]).toContain(dead.id);

    node.remove(GATE);
    expect((await slow).error).toBeUndefined();
    expect(node.sh("iptables-legacy-save -t nat")).not.toContain(dead.id);
    expect(leases(node)[address] ?? "").not.toContain(dead.id);
  },
);

test.for(["nft", "legacy"] as const)(
  "on a range full of dead pods that upstream masqueraded in iptables-%s, simultaneous ADDs clear them all away",
  async (variant, { node }) => {
    const path = chooseIptables(node, variant);
    const prefixLength = effort(28, 24);
    useSubnet(node, prefixLength);
    const upstream = new UpstreamFlannel(node, path);
    // Every address but the network's, the gateway's and the broadcast address.
    const dead = node.pods(2 ** (32 - prefixLength) - 3);
    for (const pod of dead) upstream.add(pod, rendered({ ipMasq: true }, [`10.244.1.0/${prefixLength}`]));
    node.vanish(...dead);

    const heirs = node.pods(5);
    const replies = await Promise.all(heirs.map((pod) => node.cniAsync("ADD", pod, CONFIG, { env: { PATH: path } })));
    expect(replies.map((reply) => reply.error?.text)).toEqual(heirs.map(() => undefined));
    const given = replies.flatMap((reply) => addressesOf(reply.json));
    expect(new Set(given).size).toBe(heirs.length);

    // One edit of the table removes any number of pods, so none is left for later.
    const rules = node.sh(`iptables-${variant}-save -t nat`);
    expect(dead.filter((pod) => `${rules} ${Object.values(leases(node)).join()}`.includes(pod.id))).toEqual([]);
    for (const address of given) expect(rules).not.toContain(`-s ${address}/32`);
  },
);
