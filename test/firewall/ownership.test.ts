// A port belongs to its live holder. Only a holder that is proven dead forfeits.
import { describe, expect } from "vitest";
import {
  answer,
  bridgeConfig,
  expectAnswers,
  firewallLines,
  FIREWALLS,
  HOST_PORT_RECORDS,
  hostPortRules,
  hostPortState,
  newNode,
  portmapConfig,
  rangeSets,
  tcp,
  test,
  udp,
} from "../support/index.ts";
import { attach, BRIDGE, GATEWAY, IPTABLES, upstreamWith } from "./support.ts";

const PORT = `tcp ${GATEWAY} 8080`;
const FLOW = `udp ${GATEWAY} 53 from 4000`;
const MAPPINGS = [tcp(8080), udp(53)];
const FLUSH = "nft flush ruleset; for f in ip ip6; do ${f}tables-legacy -t nat -F; ${f}tables-legacy -t nat -X; done";

/** Runs the plugin with a /run of its own, as a second runtime on the host may have. */
const OWN_RUN = {
  wrapper: ["/usr/bin/unshare", "-m", "/bin/sh", "-c", '/bin/mount -t tmpfs own /run/flannelette && exec "$0"'],
};

describe.for(FIREWALLS)("with %s", (backend) => {
  test("a newcomer waits behind a live holder, also through a flush, and gets the port when that one goes", async ({
    node,
  }) => {
    node.useFirewall(backend);
    const [a, b, c] = node.pods(3);
    await Promise.all([answer(a, "a"), answer(b, "b"), answer(c, "c")]);
    const holder = attach(node, a, MAPPINGS);
    expectAnswers(node, { [FLOW]: "a" });
    const leaver = attach(node, b, MAPPINGS);
    expect(leaver.stderr).toContain(`waits behind tcp 0.0.0.0:8080 -> 10.244.1.2:80 of container ${a.id}`);
    const heir = attach(node, c, MAPPINGS);
    expectAnswers(node, { [PORT]: "a", [FLOW]: "a" });
    leaver.check();
    leaver.del();
    node.add(a, holder.config);
    expectAnswers(node, { [PORT]: "a", [FLOW]: "a" });

    node.sh(FLUSH);
    attach(node, node.pod(), []);
    expectAnswers(node, { [PORT]: "a" });
    holder.del();
    expectAnswers(node, { [PORT]: "c", [FLOW]: "c" });
    heir.del();
    expect(hostPortState(node)).toEqual([]);
  });

  test.for(["net2", "cbr0"])(
    "a container that also joins %s, and leaves either interface, keeps its port",
    async (name, { node, pod }) => {
      node.useFirewall(backend);
      const second = bridgeConfig(
        { name, bridge: "cni1" },
        { ranges: rangeSets("10.9.0.0/24"), dataDir: "/var/lib/cni/second" },
      );
      await answer(pod, "a");
      const first = attach(node, pod, MAPPINGS);
      attach(node, pod, MAPPINGS, { ifname: "eth1" }, {}, second).del({ ifname: "eth1" });
      expectAnswers(node, { [PORT]: "a" });
      first.check();
      const other = attach(node, pod, MAPPINGS, { ifname: "eth1" }, {}, second);
      first.del();
      expectAnswers(node, { "tcp 10.9.0.1 8080": "a" });
      other.del({ ifname: "eth1" });
      expect(hostPortState(node)).toEqual([]);
    },
  );

  test("a runtime with its own /run leaves another's live ports alone, and takes a dead pod's", async ({ node }) => {
    node.useFirewall(backend);
    const [live, dead, portless, rival] = node.pods(4);
    await Promise.all([answer(live, "live"), answer(rival, "rival")]);
    attach(node, live, [tcp(8080)]);
    attach(node, dead, [tcp(8081)]);
    attach(node, portless, [], OWN_RUN);
    node.vanish(dead);
    attach(node, rival, [tcp(8080), tcp(8081)], OWN_RUN);
    expectAnswers(node, { [PORT]: "live", [`tcp ${GATEWAY} 8081`]: "rival" });
  });

  test.for(["with", "without"])(
    "a dead holder forfeits %s its record, and its late DEL spares the heir",
    async (record, { node }) => {
      node.useFirewall(backend);
      const [dead, heir] = node.pods(2);
      await answer(heir, "heir");
      const old = attach(node, dead, MAPPINGS);
      node.vanish(dead);
      if (record === "without") node.sh(`rm ${HOST_PORT_RECORDS}/*`);
      expect(attach(node, heir, MAPPINGS).stderr).toBe("");
      expectAnswers(node, { [PORT]: "heir" });
      old.del();
      expectAnswers(node, { [PORT]: "heir", [FLOW]: "heir" });
    },
  );

  test("a holder that may be a virtual machine, or whose bridge was deleted, is not proven dead", async ({ node }) => {
    node.useFirewall(backend);
    const [guest, rival] = node.pods(2);
    attach(node, guest, [tcp(8080)]);
    const rules = hostPortRules(node);
    node.sh(`rm -r ${HOST_PORT_RECORDS}`);
    // Without our name, MAC and alias, and with the address gone into the guest, the veth is like one of upstream's.
    const veth = node.sh("ls /sys/class/net | grep veth").trim();
    node.ip(`link set ${veth} down`, `link set ${veth} name vethguest address 02:00:00:00:00:07 alias x up`);
    guest.ip("address flush dev eth0");
    const gc = portmapConfig(undefined, undefined, { cniVersion: "1.1.0" });
    expect(attach(node, rival, [tcp(8080)]).stderr).toContain("waits behind");
    node.ip("link del cni0");
    node.succeeds("GC", undefined, gc);
    expect(hostPortRules(node)).toEqual(expect.arrayContaining(rules));
  });

  test.for(["a reboot", "a reload"])(
    "after %s that loads a saved ruleset, a deleted pod's port does not lead to its address's next holder",
    async (event) => {
      const before = await newNode();
      before.useFirewall(backend);
      const gone = attach(before, before.pod("gone"), MAPPINGS);
      const commands =
        backend === "nftables"
          ? [["nft list ruleset", "nft -f -"]]
          : ["iptables", "ip6tables"].map((family) => [
              `${backend.replace("iptables", family)}-save`,
              `${backend.replace("iptables", family)}-restore`,
            ]);
      const saved = commands.map(([save]) => before.sh(save));
      gone.del();

      const node = event === "a reboot" ? await newNode() : before;
      node.useFirewall(backend);
      node.sh("nft flush ruleset");
      commands.forEach(([, load], position) => node.must(load.split(" "), { input: saved[position] }));
      // Only bridge runs, as it does on a node whose portmap is upstream's.
      const heir = node.pod("heir");
      node.add(heir, BRIDGE, { args: "IP=10.244.1.2" });
      await answer(heir, "heir");
      expectAnswers(node, { [PORT]: "refused" });
      expect(hostPortRules(node)).toEqual([]);
      expect(firewallLines(node).filter((line) => /jump CNI-[0-9a-f]|-j CNI-[0-9a-f]/.test(line))).toHaveLength(
        backend === "nftables" ? 0 : 2,
      );
    },
  );
});

test.for(IPTABLES)(
  "with %s, a pod of upstream's keeps its port while it lives, and forfeits it when it has vanished",
  async (backend, { node }) => {
    const upstream = upstreamWith(node.useFirewall(backend));
    const [theirs, first, second] = node.pods(3);
    const server = await answer(theirs, "theirs");
    await answer(second, "ours");
    attach(node, theirs, MAPPINGS, upstream);
    const waiting = attach(node, first, MAPPINGS);
    expectAnswers(node, { [PORT]: "theirs", [FLOW]: "theirs" });
    waiting.del();
    await server.stop();
    node.vanish(theirs);
    attach(node, second, MAPPINGS);
    expectAnswers(node, { [PORT]: "ours", [FLOW]: "ours" });
  },
);

test("bridge's DEL removes the ports that upstream's portmap leaves when it gets no mappings", ({ node, pod }) => {
  const upstream = upstreamWith(node.useFirewall("iptables-nft"));
  node.add(pod, portmapConfig(MAPPINGS, node.add(pod, BRIDGE)), upstream);
  node.del(pod, portmapConfig(undefined), upstream);
  expect(hostPortRules(node)).not.toEqual([]);
  node.del(pod, BRIDGE);
  expect(hostPortRules(node)).toEqual([]);
});
