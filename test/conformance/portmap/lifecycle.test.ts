// The five verbs, and whose a port is.
import { expect } from "vitest";
import {
  answer,
  DUAL_STACK,
  expectAnswers,
  expectError,
  filesUnder,
  firewallLines,
  flannelConfig,
  flushChain,
  flushFirewall,
  HOST_PORT_RECORDS,
  hostPortRules,
  hostPortState,
  keeping,
  portChainOf,
  portmapConfig,
  publish,
  saveFirewall,
  tcp,
  test,
  udp,
  withEachFirewall,
} from "../../support/index.ts";

const HOST = "10.244.1.1";
const GC = portmapConfig(undefined, undefined, { cniVersion: "1.1.0" });
const range = (first: number, count: number) => Array.from({ length: count }, (_, n) => tcp(first + n));

withEachFirewall((firewall) => {
  test("with no mappings or no address, every verb succeeds and leaves only the ledger", ({ node, pod }) => {
    const result = node.add(pod, flannelConfig());
    for (const config of [portmapConfig(undefined, result), portmapConfig([tcp(8080)], { cniVersion: "1.0.0" })]) {
      expect(node.add(pod, config)).toEqual(config.prevResult);
      node.succeeds("CHECK", pod, config);
      node.del(pod, config);
    }
    node.succeeds("STATUS", undefined, GC);
    node.succeeds("GC", undefined, GC);
    node.succeeds("GC", undefined, keeping(GC, []));
    expect(firewallLines(node)).toEqual([]);
    expect(filesUnder(node, "/run/flannelette")).toEqual([expect.stringContaining(`${HOST_PORT_RECORDS}/.ledger-`)]);
  });

  test.for(["0.2.0", "0.3.1", "1.1.0"])(
    "at %s, DEL needs neither mappings, result nor namespace",
    (cniVersion, { node, pod }) => {
      const result = node.add(pod, flannelConfig({}, { cniVersion }));
      // As containerd spells them.
      const mappings = [{ HostPort: 8080, ContainerPort: 80, Protocol: "TCP", HostIP: "" }, udp(53, HOST)];
      expect(node.add(pod, portmapConfig(mappings, result, { cniVersion }))).toEqual(result);
      // The chain, and for each port a jump, two rules that mark clients, and the translation.
      expect(hostPortRules(node)).toHaveLength(9);
      for (const attempt of [1, 2]) {
        node.del(pod, { cniVersion, name: "cbr0", type: "portmap" }, { netns: "" });
        expect(hostPortState(node), `after DEL ${attempt}`).toEqual([]);
      }
    },
  );

  test("450 ports come and go in both families, beside another pod's", async ({ node }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const [a, b] = node.pods(2);
    publish(node, a, [tcp(80)]);
    const state = hostPortState(node);
    const config = publish(node, b, range(1000, 450));
    await answer(b, "b");
    expectAnswers(node, {
      [`tcp ${HOST} 1000`]: "b",
      "tcp fd00:10:244:1::1 1449": "b",
      [`tcp ${HOST} 1450`]: "refused",
    });
    node.succeeds("CHECK", b, config);
    node.del(b, config);
    expect(hostPortState(node)).toEqual(state);
  });

  test("a repeated ADD leaves just its own ports, and of two mappings for one port the first counts", async ({
    node,
    pod,
  }) => {
    const first = publish(node, pod, [tcp(1), tcp(2)]);
    const state = hostPortState(node);
    node.add(pod, first);
    expect(hostPortState(node)).toEqual(state);
    const second = portmapConfig([tcp(2), tcp(3), { ...tcp(3), containerPort: 81 }], first.prevResult);
    expect(node.cni("ADD", pod, second)).toMatchObject({ status: 0, stderr: "" });
    await answer(pod, "a");
    expectAnswers(node, { [`tcp ${HOST} 1`]: "refused", [`tcp ${HOST} 2`]: "a", [`tcp ${HOST} 3`]: "a" });
  });

  test("a newcomer waits only for the packets that a live holder claims, also after a flush", async ({ node }) => {
    const [a, b, c] = node.pods(3);
    await Promise.all([answer(a, "a"), answer(b, "b"), answer(c, "c")]);
    const old = publish(node, a, [tcp(1), tcp(2, HOST), tcp(3), tcp(4), udp(5)]);
    const config = portmapConfig([tcp(1), tcp(2), tcp(3, HOST), udp(5), tcp(5)], node.add(b, flannelConfig()));
    expect(node.cni("ADD", b, config).stderr).toContain(`of container ${a.id}, and 3 more`);
    expect(node.cni("ADD", a, old), "the holder waits for nobody").toMatchObject({ status: 0, stderr: "" });
    const contested = (name: string) => ({
      [`tcp ${HOST} 1`]: name,
      [`tcp ${HOST} 2`]: name,
      [`tcp ${HOST} 3`]: name,
      [`udp ${HOST} 5 from 4000`]: name,
      "tcp 127.0.0.1 2": "b",
      [`tcp ${HOST} 5`]: "b",
    });
    const shared = { ...contested("a"), "tcp 127.0.0.1 3": "a", [`tcp ${HOST} 4`]: "a" };
    expectAnswers(node, shared);
    node.succeeds("CHECK", a, old);
    node.succeeds("CHECK", b, config);

    flushFirewall(node);
    publish(node, c, [tcp(6)]);
    expectAnswers(node, { ...shared, [`tcp ${HOST} 6`]: "c" });

    node.del(a, old);
    expectAnswers(node, { ...contested("b"), "tcp 127.0.0.1 3": "refused", [`tcp ${HOST} 4`]: "refused" });
    node.succeeds("CHECK", b, config);
  });

  test("a port belongs to one interface, whose address is the first that is not said to be another's", async ({
    node,
    pod,
  }) => {
    const { interfaces, ips } = node.add(pod, flannelConfig());
    const lo = { name: "lo", sandbox: pod.netns };
    const result = { interfaces: [...interfaces, lo], ips: [{ interface: 3, address: "127.0.0.1/8" }, ...ips] };
    const config = portmapConfig([tcp(8080)], result);
    node.add(pod, config);
    node.del(pod, config, { ifname: "eth1" });
    node.del(pod, { ...config, name: "other" });
    await answer(pod, "a");
    expectAnswers(node, { [`tcp ${HOST} 8080`]: "a" });
  });

  test("CHECK notices other values, and every chain that has lost its rules", ({ node, pod }) => {
    const config = publish(node, pod, [tcp(8080)]);
    const load = saveFirewall(node, firewall);
    const fails = (changed: object, phrase: string) =>
      expectError(node.fails("CHECK", pod, { ...config, ...changed }), 101, "could not check ipv4 dnat", phrase);
    fails({ runtimeConfig: { portMappings: [tcp(8081)] } }, "tcp 0.0.0.0:8081 -> 10.244.1.2:80 is missing");
    fails({ runtimeConfig: { portMappings: [{ ...tcp(8080), containerPort: 81 }] } }, "-> 10.244.1.2:81 is missing");
    fails({ masqAll: true }, `chain ${portChainOf(pod)} in `);
    fails({ markMasqBit: 5 }, "chain CNI-HOSTPORT-SETMARK in ");

    const shared = ["PREROUTING", "OUTPUT", "POSTROUTING", "CNI-HOSTPORT-MASQ", "CNI-HOSTPORT-SETMARK"];
    const damages = [
      ...shared.map((chain) => [chain, `chain ${chain} in `]),
      ["CNI-HOSTPORT-DNAT", "no rule in CNI-HOSTPORT-DNAT leads to"],
      [portChainOf(pod), "is missing"],
    ];
    for (const [chain, phrase] of damages) {
      flushChain(node, firewall, chain);
      fails({}, phrase);
      load();
    }
    node.succeeds("CHECK", pod, config);
  });

  test("GC takes what its list leaves out, and with null only the ports of pods that are gone", ({ node }) => {
    const [kept, unlisted, dead, foreign] = node.pods(4);
    publish(node, kept, [tcp(1)]);
    publish(node, foreign, [tcp(2)], { name: "other" });
    const lasting = hostPortState(node);
    publish(node, unlisted, [tcp(3), udp(3)]);
    const living = hostPortState(node);
    publish(node, dead, [tcp(4)]);
    node.vanish(dead);

    node.succeeds("GC", undefined, { ...GC, "cni.dev/valid-attachments": null });
    expect(hostPortState(node)).toEqual(living);
    node.succeeds("GC", undefined, keeping(GC, [kept]));
    expect(hostPortState(node)).toEqual(lasting);
  });

  test("flannel's DEL removes ports that portmap's DEL has not", ({ node, pod }) => {
    publish(node, pod, [tcp(8080), udp(53)]);
    node.del(pod, flannelConfig());
    expect(hostPortState(node)).toEqual([]);
  });
});
