// Host ports beside kube-proxy's IPVS mode, which makes every Service's address an address of the node.
// `npm run test:vm` runs this on a kernel that has IPVS.
import { existsSync } from "node:fs";
import { expect, test, type TestContext } from "vitest";
import { attach, BRIDGE_V4, IPTABLES } from "../firewall/support.ts";
import {
  answer,
  expectAnswers,
  newNode,
  OUTSIDE,
  outside,
  skipForLackOf,
  tcp,
  udp,
  UPLINK,
  type TestNode,
} from "../support/index.ts";

const API = "10.96.0.1";
const DNS = "10.96.0.10";

/**
 * What kube-proxy 1.31 makes for two Services whose endpoint is the outside machine: see writeIptablesRules and
 * acceptIPVSTraffic in Kubernetes' pkg/proxy/ipvs/proxier.go. Only the ACCEPT keeps a Service's packets from host ports.
 */
function startKubeProxy(node: TestNode, iptables: string) {
  node.sh(`echo 1 >/proc/sys/net/ipv4/vs/conntrack
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
    ip link add kube-ipvs0 type dummy
    ip address add ${API}/32 dev kube-ipvs0
    ip address add ${DNS}/32 dev kube-ipvs0
    ipvsadm -A -t ${API}:443 -s rr
    ipvsadm -a -t ${API}:443 -r ${OUTSIDE.v4}:80 -m
    ipvsadm -A -u ${DNS}:53 -s rr
    ipvsadm -a -u ${DNS}:53 -r ${OUTSIDE.v4}:53 -m
    ipset create KUBE-CLUSTER-IP hash:ip,port
    ipset add KUBE-CLUSTER-IP ${API},tcp:443
    ipset add KUBE-CLUSTER-IP ${DNS},udp:53`);
  const input = `*nat
:KUBE-SERVICES -
:KUBE-NODE-PORT -
:KUBE-MARK-MASQ -
:KUBE-POSTROUTING -
-I PREROUTING -j KUBE-SERVICES
-I OUTPUT -j KUBE-SERVICES
-I POSTROUTING -j KUBE-POSTROUTING
-A KUBE-SERVICES -s 127.0.0.0/8 -j RETURN
-A KUBE-SERVICES ! -s 10.244.0.0/16 -m set --match-set KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ
-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODE-PORT
-A KUBE-SERVICES -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT
-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --xor-mark 0x4000
-A KUBE-POSTROUTING -j MASQUERADE --random-fully
COMMIT
`;
  node.must([`${iptables}-restore`, "--noflush"], { input });
}

/** A node with the two Services, and a pod that calls them. IPVS takes orders only from the real root. */
async function nodeWithServices(backend: (typeof IPTABLES)[number], skip: TestContext["skip"]) {
  if (!existsSync("/proc/net/ip_vs")) skipForLackOf("IPVS", skip);
  const node = await newNode({ userNamespace: false });
  node.useFirewall(backend);
  const world = outside(node);
  const [client, server] = node.pods(2);
  startKubeProxy(node, backend);
  attach(node, client, [], {}, {}, BRIDGE_V4);
  await Promise.all([answer(world, "service"), answer(server, "pod")]);
  return { node, world, client, server };
}

test.for(IPTABLES)("with %s, a pod's host port 443 does not take the API's Service", async (backend, { skip }) => {
  const { node, world, client, server } = await nodeWithServices(backend, skip);

  attach(node, server, [tcp(443)], {}, {}, BRIDGE_V4);

  for (const caller of [node, client]) {
    expectAnswers(caller, { [`tcp ${API} 443`]: "service", [`tcp ${UPLINK.v4} 443`]: "pod" });
  }
  expectAnswers(world, { [`tcp ${UPLINK.v4} 443`]: `pod ${OUTSIDE.v4}` });
  // Without kube-proxy's rules, the host port would take it.
  node.sh(`${backend} -t nat -F KUBE-SERVICES`);
  expectAnswers(client, { [`tcp ${API} 443`]: "pod" });
});

test("the ADD of a UDP host port 53 ends the flows to the node's port, and not those to a Service's", async ({
  skip,
}) => {
  const { node, client, server } = await nodeWithServices("iptables-nft", skip);
  const flowsTo = (address: string) =>
    node
      .sh(`conntrack -L -p udp --orig-dst ${address} --dport 53 -o id`)
      .match(/\bid=\d+/g)
      ?.sort() ?? [];
  const toService = `udp ${DNS} 53 from 4000`;
  const toNode = `udp ${UPLINK.v4} 53 from 4001`;
  node.sh("for file in /proc/sys/net/netfilter/nf_conntrack_udp_timeout*; do echo 3600 >$file; done");
  await answer(node, "node");
  for (const caller of [node, client]) expectAnswers(caller, { [toService]: "service" });
  expectAnswers(node, { [toNode]: "node" });
  const before = flowsTo(DNS);
  expect([before.length, flowsTo(UPLINK.v4).length]).toEqual([2, 1]);

  attach(node, server, [udp(53)], {}, {}, BRIDGE_V4);

  expect([flowsTo(DNS), flowsTo(UPLINK.v4)]).toEqual([before, []]);
  for (const caller of [node, client]) expectAnswers(caller, { [toService]: "service", [toNode]: "pod" });
});
