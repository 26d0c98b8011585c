// Which packets pass a firewall whose FORWARD chain drops by default, and which the ingress policies stop.
import { expect } from "vitest";
import {
  admitted,
  answer,
  attach,
  chained,
  type Container,
  dropForwarded,
  expectAnswers,
  expectError,
  expectReachable,
  expectUnreachable,
  filterRules,
  iptablesOf,
  needsKernel,
  numberedNetwork,
  outside,
  OUTSIDE,
  removeContainer,
  rulesNaming,
  tcp,
  test,
  type TestNode,
  udp,
  UPLINK,
  withEachFirewall,
} from "../../support/index.ts";

const SAME_BRIDGE = { ingressPolicy: "same-bridge" };

function publish(node: TestNode, { pod, network, result }: Container, portMappings: object[]) {
  node.add(pod, chained("portmap", network, result, { runtimeConfig: { portMappings } }));
}

withEachFirewall(
  (firewall) => {
    const iptables = iptablesOf(firewall);

    test("behind a policy of DROP a container gets out, and only its host ports let others in", async ({ node }) => {
      const world = outside(node);
      dropForwarded(node, firewall);
      const container = admitted(node, {}, numberedNetwork(1, true));
      const stranger = attach(node, "firewall", {}, container.network);
      publish(node, container, [tcp(8080), udp(5353)]);
      publish(node, stranger, [tcp(8081)]);
      await Promise.all([answer(container.pod, "web"), answer(stranger.pod, "stranger")]);

      expectReachable(container.pod, OUTSIDE.v4);
      expectReachable(container.pod, OUTSIDE.v6);
      expectAnswers(world, {
        [`tcp ${UPLINK.v4} 8080`]: "web",
        [`tcp ${UPLINK.v6} 8080`]: "web",
        [`udp ${UPLINK.v4} 5353`]: "web",
        [`tcp ${container.address} 80`]: "silence",
        [`tcp ${container.address6} 80`]: "silence",
        [`tcp ${UPLINK.v4} 8081`]: "silence",
      });
      node.del(container.pod, container.config);
      expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: "silence", [`tcp ${UPLINK.v6} 8080`]: "silence" });
    });

    test("the administrator's drops still close a host port, in the admin chain and anywhere in FORWARD", async ({
      node,
    }) => {
      const world = outside(node);
      dropForwarded(node, firewall);
      const drop = (chain: string, port: number) =>
        node.sh(`${iptables} -A ${chain} -p tcp -m conntrack --ctorigdstport ${port} -j DROP`);
      drop("FORWARD", 8081);
      const container = admitted(node);
      publish(
        node,
        container,
        [8080, 8081, 8082, 8083].map((port) => tcp(port)),
      );
      await answer(container.pod, "web");
      drop("CNI-ADMIN", 8082);
      drop("FORWARD", 8083);
      admitted(node);

      const port = (number: number) => `tcp ${UPLINK.v4} ${number}`;
      expectAnswers(world, {
        [port(8080)]: "web",
        [port(8081)]: "silence",
        [port(8082)]: "silence",
        [port(8083)]: "silence",
      });
    });

    test("the accept of host ports follows the policy, for containers that are running too", ({ node }) => {
      const first = admitted(node);
      const published = () => filterRules(node, firewall).filter((rule) => /^-A .*CNI-PUBLISHED/.test(rule));
      expect(published()).toEqual([]);
      dropForwarded(node, firewall);
      const second = admitted(node);
      expect(published()).toEqual([
        '-A FORWARD -m conntrack --ctstate DNAT ! --ctorigdst 127.0.0.0/8 -m comment --comment "CNI firewall plugin published ports" -j CNI-PUBLISHED',
        ...[first, second].map(({ address }) => `-A CNI-PUBLISHED -d ${address}/32 -j ACCEPT`),
      ]);
      node.sh(`${iptables} -P FORWARD ACCEPT`);
      admitted(node);
      expect(published().filter((rule) => rule.startsWith("-A FORWARD"))).toEqual([]);
    });

    test("isolation stays above the accepts, whichever jump was lost", ({ node }) => {
      const container = admitted(node, SAME_BRIDGE);
      const jumps = () =>
        filterRules(node, firewall)
          .filter((rule) => rule.startsWith("-A FORWARD"))
          .map((rule) => rule.split(" ").at(-1));
      for (const damage of ["-D FORWARD 2", "-F FORWARD", "-I FORWARD -j CNI-FORWARD"]) {
        node.sh(`${iptables} ${damage}`);
        expect(node.fails("CHECK", container.pod, container.config).code, damage).toBe(101);
        admitted(node, {}, numberedNetwork(2));
        expect(jumps().slice(0, 2), damage).toEqual(["CNI-ISOLATION-STAGE-1", "CNI-FORWARD"]);
        node.succeeds("CHECK", container.pod, container.config);
      }
    });
  },
  ["iptables-nft", "iptables-legacy"],
);

withEachFirewall(() => {
  test("same-bridge parts the bridges that both have it, until the last container of one has gone", async ({
    node,
  }) => {
    const [one, two, three] = [1, 2, 3].map((n) => numberedNetwork(n, true));
    const [a, neighbour] = [admitted(node, SAME_BRIDGE, one), admitted(node, SAME_BRIDGE, one)];
    const [parted, open] = [admitted(node, SAME_BRIDGE, two), admitted(node, {}, three)];
    await Promise.all([answer(neighbour.pod, "neighbour"), answer(parted.pod, "parted"), answer(open.pod, "open")]);
    expectAnswers(a.pod, {
      [`tcp ${neighbour.address} 80`]: "neighbour",
      [`tcp ${open.address} 80`]: "open",
      [`tcp ${parted.address} 80`]: "silence",
      [`tcp ${parted.address6} 80`]: "silence",
    });

    removeContainer(node, a);
    node.succeeds("CHECK", neighbour.pod, neighbour.config);
    removeContainer(node, neighbour);
    expect(rulesNaming(node, "br1")).toEqual([]);
    node.succeeds("CHECK", parted.pod, parted.config);
  });

  test("isolated parts the containers of a bridge although the sysctl is off", async ({ node, skip }) => {
    needsKernel(node, skip, "br_netfilter");
    node.sh("for family in ip ip6; do echo 0 >/proc/sys/net/bridge/bridge-nf-call-${family}tables; done");
    const world = outside(node);
    const [a, b] = [1, 2].map(() => admitted(node, { ingressPolicy: "isolated" }, numberedNetwork(1, true)));
    await Promise.all([answer(b.pod, "b"), answer(world, "world")]);
    expectAnswers(a.pod, {
      [`tcp ${OUTSIDE.v4} 80`]: "world",
      [`tcp ${b.address} 80`]: "silence",
      [`tcp ${b.address6} 80`]: "silence",
    });
    node.succeeds("CHECK", a.pod, a.config);
    node.ip("link set br1 type bridge nf_call_ip6tables 0");
    expectError(node.fails("CHECK", a.pod, a.config), 101, "br1 forwards IPv6 past the firewall");
  });
});

test("after a change to open, the policy holds for as long as a container has it", ({ node }) => {
  const other = admitted(node, SAME_BRIDGE, numberedNetwork(2));
  const [old, recent] = [admitted(node, SAME_BRIDGE), admitted(node)];
  expectUnreachable(other.pod, old.address);
  removeContainer(node, old);
  expectReachable(other.pod, recent.address);
});

test("a container without a record keeps its bridge's policy, and an open network does not inherit one", ({ node }) => {
  const [known, unknown] = [admitted(node, SAME_BRIDGE), attach(node, "firewall")];
  removeContainer(node, known);
  expect(rulesNaming(node, "br1")).toHaveLength(2);
  node.del(unknown.pod, unknown.network);
  admitted(node);
  expect(rulesNaming(node, "br1")).toEqual([]);
});

test("containers that are deleted together do not keep the policy for each other", ({ node }) => {
  const all = [admitted(node, SAME_BRIDGE), admitted(node, SAME_BRIDGE)];
  for (const { pod, config } of all) node.del(pod, config);
  expect(rulesNaming(node, "br1")).toEqual([]);
});
