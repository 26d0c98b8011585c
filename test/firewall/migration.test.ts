// Pods that earlier releases added keep their ports and connections, and their rules move to where rules go now.
import { once } from "node:events";
import { describe, expect } from "vitest";
import type { Namespace } from "../../testbed/namespace.ts";
import { releasedPlugins, RELEASES } from "../differential/support/released.ts";
import {
  answer,
  expectAnswers,
  firewallLines,
  FIREWALLS,
  HOST_PORT_RECORDS,
  hostPortState,
  nftRuleset,
  OUTSIDE,
  outside,
  tcp,
  test,
  udp,
  UPLINK,
  type TestNode,
} from "../support/index.ts";
import { attach, BRIDGE, GATEWAY, IPTABLES, upstreamWith } from "./support.ts";

/** Makes a call go to a release's plugin. */
function release(node: TestNode, version: keyof typeof RELEASES) {
  const directory = `/run/${version}`;
  node.sh(
    `mkdir ${directory}; for name in bridge portmap; do ln -s "$1/flannel" ${directory}/$name; done`,
    releasedPlugins(RELEASES[version]),
  );
  return { from: directory };
}

/** Opens a connection to an `answer`, and returns a function that resolves when it has echoed once more. */
async function lastingConnection(from: Namespace, host: string, port: number) {
  const client = from.start([
    process.execPath,
    "-e",
    `process.stdin.pipe(net.connect(${port}, "${host}")).pipe(process.stdout)`,
  ]);
  await once(client.stdout, "data");
  return async () => {
    client.stdin.write("still there");
    const [echo] = await once(client.stdout, "data", { signal: AbortSignal.timeout(20_000) });
    expect(String(echo)).toBe("still there");
  };
}

const PORTS = {
  [`tcp ${UPLINK.v4} 8080`]: "old",
  [`tcp ${UPLINK.v6} 8080`]: "old",
  [`udp ${UPLINK.v4} 53 from 4000`]: "old",
};

describe.for(FIREWALLS)("on a host with %s", (backend) => {
  test.for(["kept", "lost"])("0.2.0's host ports move, with their records %s", async (records, { node }) => {
    const old = release(node, "0.2.0");
    const upstream = upstreamWith(node.useFirewall(backend));
    const world = outside(node);
    const [pod, dead, newcomer] = node.pods(3);
    const chain = attach(node, pod, [tcp(8080), udp(53, UPLINK.v4)], old);
    attach(node, dead, [tcp(8081)], old);
    node.vanish(dead);
    await Promise.all([answer(pod, "old"), answer(world, "world")]);
    const connections = [
      await lastingConnection(world, UPLINK.v4, 8080),
      await lastingConnection(node, "127.0.0.1", 8080),
      await lastingConnection(pod, OUTSIDE.v4, 80),
    ];
    if (records === "lost") node.sh(`rm -r ${HOST_PORT_RECORDS}`);
    chain.check();

    const added = attach(node, newcomer, []);
    expect(nftRuleset(node)).not.toMatch(/hostport-|localnet-guard/);
    for (const echoes of connections) await echoes();
    expectAnswers(world, { ...PORTS, [`tcp ${UPLINK.v4} 8081`]: "refused" });
    expectAnswers(node, { "tcp 127.0.0.1 8080": `old ${GATEWAY}` });
    expectAnswers(pod, { [`tcp ${OUTSIDE.v4} 80`]: `world ${UPLINK.v4}` });
    expect(node.sh("tc filter show dev cni0 egress")).toContain("bpf");
    chain.check();

    added.del();
    if (backend !== "nftables") expect(nftRuleset(node)).not.toContain("flannelette {");
    chain.del(backend === "nftables" ? {} : upstream);
    expect(firewallLines(node).filter((line) => /CNI-(DN-)?[0-9a-f]{21}|10\.244\.1\.2\b/.test(line))).toEqual([]);
  });

  test("the first call after the upgrade may be a DEL", async ({ node }) => {
    const old = release(node, "0.2.0");
    node.useFirewall(backend);
    const [leaving, staying] = node.pods(2);
    const first = attach(node, leaving, [tcp(8081)], old);
    const second = attach(node, staying, [tcp(8080)], old);
    await answer(staying, "old");
    first.del();
    expectAnswers(node, { [`tcp ${GATEWAY} 8080`]: "old", [`tcp ${GATEWAY} 8081`]: "refused" });
    second.del();
    expect(hostPortState(node)).toEqual([]);
    expect(nftRuleset(node)).not.toMatch(/10\.244\.1\.[23]\b/);
  });
});

test.for(IPTABLES)(
  "0.1.0's masquerade moves to %s, unless its config asked for nftables",
  async (backend, { node }) => {
    const old = release(node, "0.1.0");
    const upstream = upstreamWith(node.useFirewall(backend));
    const world = outside(node);
    const [pod, insistent] = node.pods(2);
    const other = {
      ...BRIDGE,
      name: "other",
      bridge: "cni1",
      ipMasqBackend: "nftables",
      ipam: { type: "host-local", subnet: "10.9.0.0/24" },
    };
    node.add(pod, BRIDGE, old);
    node.add(insistent, other, old);
    await answer(world, "world");
    const echoes = await lastingConnection(pod, OUTSIDE.v4, 80);
    node.add(node.pod(), BRIDGE);
    await echoes();
    expectAnswers(pod, {
      [`tcp ${OUTSIDE.v4} 80`]: `world ${UPLINK.v4}`,
      [`tcp ${OUTSIDE.v6} 80`]: `world ${UPLINK.v6}`,
    });
    expect(nftRuleset(node).match(/set pods-\S+/g)).toEqual(["set pods-10.9.0.0/24"]);
    node.del(pod, BRIDGE, upstream);
    expect(firewallLines(node).filter((line) => /10\.244\.1\.2\b/.test(line))).toEqual([]);
  },
);

test("ports that 0.2.0 has recorded come back if the ruleset was flushed before the upgrade", async ({ node, pod }) => {
  attach(node, pod, [tcp(8080)], release(node, "0.2.0"));
  node.sh("nft flush ruleset");
  node.useFirewall("iptables-nft");
  attach(node, node.pod(), []);
  await answer(pod, "old");
  expectAnswers(node, { [`tcp ${GATEWAY} 8080`]: "old" });
});
