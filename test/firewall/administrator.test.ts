// Situations in which the soak in test/differential/administrator has found us worse than upstream.
import { describe } from "vitest";
import {
  answer,
  expectAnswers,
  HOST_PORT_RECORDS,
  newNode,
  OUTSIDE,
  outside,
  test,
  udp,
  UPLINK,
  type TestNode,
} from "../support/index.ts";
import { attach, BRIDGE_V4, IPTABLES } from "./support.ts";

/** The kernel follows flows only while a rule needs them. This one outlasts a flush of nat. */
function keepFlows(node: TestNode, backend: string) {
  node.sh(`${backend} -A INPUT -m conntrack --ctstate INVALID -j DROP`);
}

describe.for(IPTABLES)("with %s", (backend) => {
  test("DEL ends a pod's UDP flows after a flush that has left its chain empty", async ({ node, pod }) => {
    node.useFirewall(backend);
    const world = outside(node);
    const flow = `udp ${UPLINK.v4} 53 from 4000`;
    keepFlows(node, backend);
    attach(node, node.pod(), []);
    const chain = attach(node, pod, [udp(53)]);
    await Promise.all([answer(pod, "pod"), answer(node, "host")]);
    expectAnswers(world, { [flow]: "pod" });
    node.sh(`${backend} -t nat -F`);
    chain.del();
    expectAnswers(world, { [flow]: "host" });
  });

  test("restoring a pod's port ends the flows that went to the host, and not those that another pod serves", async ({
    node,
  }) => {
    node.useFirewall(backend);
    const world = outside(node);
    const [holder, waiter, later] = node.pods(3);
    const [early, late] = [4000, 4001].map((port) => `udp ${UPLINK.v4} 53 from ${port}`);
    await Promise.all([answer(holder, "holder"), answer(waiter, "waiter"), answer(node, "host")]);
    keepFlows(node, backend);
    attach(node, holder, [udp(53)]);
    // The holder's runtime has a /run of its own, so its rules cannot be restored from here.
    node.sh(`rm ${HOST_PORT_RECORDS}/*`);
    attach(node, waiter, [udp(53)]);
    expectAnswers(world, { [early]: "holder" });
    node.sh(`${backend} -t nat -F`);
    expectAnswers(world, { [early]: "holder", [late]: "host" });
    attach(node, later, []);
    expectAnswers(world, { [early]: "holder", [late]: "waiter" });
  });

  test("after a reboot that loads a saved ruleset, a deleted pod's rule does not masquerade its address's next holder", async ({
    node,
    pod,
  }) => {
    const before = await newNode();
    before.useFirewall(backend);
    before.add(before.pod("gone"), BRIDGE_V4);
    node.useFirewall(backend);
    node.must([`${backend}-restore`], { input: before.sh(`${backend}-save`) });
    await answer(outside(node), "world");
    node.add(pod, { ...BRIDGE_V4, ipMasq: false });
    expectAnswers(pod, { [`tcp ${OUTSIDE.v4} 80`]: "world 10.244.1.2" });
  });
});
