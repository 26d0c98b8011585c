// firewall's verbs and options, on each kind of host.
import { describe, expect } from "vitest";
import {
  admitted,
  attach,
  chainedFiles,
  expectError,
  expectNotAdmitted,
  firewallLines,
  flushFirewall,
  keeping,
  numberedNetwork,
  OUR_PLUGINS,
  removeContainer,
  rulesNaming,
  test,
  withEachFirewall,
} from "../../support/index.ts";

withEachFirewall(() => {
  test("ADD prints prevResult and can be repeated, CHECK passes, and DEL removes both families", ({ node }) => {
    const container = attach(node, "firewall", {}, numberedNetwork(1, true));
    const { pod, config, address, address6 } = container;
    expect(node.add(pod, config)).toEqual(container.result);
    const lines = firewallLines(node);
    expect([rulesNaming(node, address).length, rulesNaming(node, address6).length]).toEqual([2, 2]);
    node.add(pod, config);
    node.succeeds("CHECK", pod, config);
    expect(firewallLines(node)).toEqual(lines);

    node.del(pod, config);
    node.del(pod, config);
    expectNotAdmitted(node, container);
    expect(rulesNaming(node, address6)).toEqual([]);
  });

  test("DEL needs no prevResult, no namespace and no valid option, and spares the others", ({ node }) => {
    const [leaving, staying] = [admitted(node), admitted(node)];
    const broken = { ...leaving.config, prevResult: undefined, ingressPolicy: "x", backend: 1, firewalldZone: [] };
    node.del(leaving.pod, broken, { netns: "", args: "junk" });
    expectNotAdmitted(node, leaving);
    node.succeeds("CHECK", staying.pod, staying.config);
  });

  test("after a flush CHECK fails and changes nothing, and the next ADD or DEL admits everyone again", ({ node }) => {
    const first = admitted(node, { iptablesAdminChainName: "NOMAD-ADMIN", ingressPolicy: "same-bridge" });
    flushFirewall(node);
    const flushed = firewallLines(node);
    expectError(node.fails("CHECK", first.pod, first.config), 101, /expected FORWARD rule \[.*CNI-FORWARD\] not found/);
    expect(firewallLines(node)).toEqual(flushed);

    const second = admitted(node, {}, numberedNetwork(2));
    node.succeeds("CHECK", first.pod, first.config);
    flushFirewall(node);
    removeContainer(node, second);
    node.succeeds("CHECK", first.pod, first.config);
    expectNotAdmitted(node, second);
  });

  test("parallel first ADDs write each shared rule once", async ({ node }) => {
    const all = Array.from({ length: 6 }, () => attach(node, "firewall", { ingressPolicy: "same-bridge" }));
    const replies = await Promise.all(all.map(({ pod, config }) => node.cniAsync("ADD", pod, config)));
    expect(replies.map(({ error, stderr }) => error?.text ?? stderr)).toEqual(all.map(() => ""));
    for (const chain of ["CNI-FORWARD", "CNI-ADMIN", "CNI-ISOLATION-STAGE-1", "CNI-ISOLATION-STAGE-2"])
      expect(
        firewallLines(node).filter((line) => new RegExp(`(-j|jump) ${chain}\\b`).test(line)),
        chain,
      ).toHaveLength(1);
    for (const { pod, config } of all) node.succeeds("CHECK", pod, config);
  });

  test("reclaiming a dead pod removes its rules, and its late DEL spares the address's next holder", ({ node }) => {
    const dead = admitted(node);
    node.vanish(dead.pod);
    const next = attach(node, "firewall", {}, dead.network, { args: `IP=${dead.address}` });
    expectNotAdmitted(node, dead);
    node.add(next.pod, next.config);

    node.del(dead.pod, dead.config);
    node.succeeds("CHECK", next.pod, next.config);
  });
});

test("bridge's DEL removes the rules of a chain that has lost firewall since the ADD", ({ node }) => {
  const container = admitted(node, { ingressPolicy: "same-bridge" });
  node.del(container.pod, container.network);
  expectNotAdmitted(node, container);
  expect(rulesNaming(node, "br1")).toEqual([]);
});

describe.for(["firewall", "bridge"])("the GC of %s", (type) => {
  test("removes its network's unlisted containers, and without a list only dead ones", ({ node }) => {
    const [listed, unlisted, dead] = [admitted(node), admitted(node), admitted(node)];
    const other = admitted(node, {}, numberedNetwork(2));
    const config = type === "bridge" ? listed.network : { ...listed.config, prevResult: undefined };
    node.vanish(dead.pod);

    node.succeeds("GC", undefined, { ...config, cniVersion: "1.1.0" });
    expectNotAdmitted(node, dead);
    node.succeeds("CHECK", unlisted.pod, unlisted.config);

    node.succeeds("GC", undefined, keeping(config, [listed.pod]));
    expectNotAdmitted(node, unlisted);
    for (const kept of [listed, other]) node.succeeds("CHECK", kept.pod, kept.config);
  });
});

test("bad input is refused before any change, with the field's name", ({ node }) => {
  const { pod, config, result } = attach(node, "firewall");
  const withBridge = (name: string) => ({
    ingressPolicy: "same-bridge",
    prevResult: { ips: result.ips, interfaces: [{ name }] },
  });
  const refusals: [object, ...string[]][] = [
    [{ prevResult: undefined }, "missing prevResult from earlier plugin"],
    [{ ingressPolicy: "closed" }, 'unknown ingress policy: "closed"', "ingressPolicy"],
    [{ ingressPolicy: true }, "ingressPolicy must be a string"],
    [{ backend: 1 }, "backend must be a string"],
    [{ firewalldZone: {} }, "firewalldZone must be a string"],
    ...["ACCEPT", "CNI-FORWARD", "A B", "A\n-F", 'A"', "-F", "X".repeat(29)].map((name): [object, string] => [
      { iptablesAdminChainName: name },
      "iptablesAdminChainName",
    ]),
    ...["", "br+", 'br"'].map((name): [object, string] => [withBridge(name), "interface needs to be set"]),
  ];
  for (const [options, ...phrases] of refusals)
    expectError(node.fails("ADD", pod, { ...config, ...options }), 7, ...phrases);
  expectError(node.fails("CHECK", pod, { ...config, prevResult: undefined }), 7, "missing prevResult");
  expect([firewallLines(node), chainedFiles(node)]).toEqual([[], []]);
});

test("an unknown backend is the automatic one, firewalld has to run, and STATUS passes", ({ node }) => {
  const container = attach(node, "firewall");
  const { pod, config, address } = container;
  expectError(
    node.fails("ADD", pod, { ...config, backend: "firewalld" }),
    5,
    `failed to add the address ${address}/32 to trusted zone`,
  );
  expectNotAdmitted(node, container);
  node.add(pod, { ...config, backend: "nftables" });
  expect(rulesNaming(node, address)).toHaveLength(2);
  node.succeeds("STATUS", undefined, { ...config, cniVersion: "1.1.0" });
});

test("nerdctl finds a line on stderr that ends in the version", ({ node }) => {
  const lines = node.run([`${OUR_PLUGINS}/firewall`]).stderr.split("\n");
  expect(lines.filter((line) => line.startsWith("CNI firewall plugin "))).toEqual(["CNI firewall plugin v1.9.1"]);
});

test("without br_netfilter, isolated is refused, since it would isolate nothing", ({ node }) => {
  const container = attach(node, "firewall", { ingressPolicy: "isolated" });
  node.sh("for place in /proc/sys/net/bridge /sys/module; do [ ! -d $place ] || mount -n -t tmpfs tmpfs $place; done");
  expectError(node.fails("ADD", container.pod, container.config), 5, "ingressPolicy", "modprobe br_netfilter");
  expectNotAdmitted(node, container);
});
