// Situations in which the soak in test/differential/administrator has found us worse than upstream.
import { describe, expect } from "vitest";
import { answer, expectAnswers, OUTSIDE, outside, tcp, test, udp, UPLINK } from "../support/index.ts";
import { attach, IPTABLES, savedNat } from "./support.ts";

describe.for(IPTABLES)("with %s", (backend) => {
  test("DEL ends a pod's UDP flows after a flush that has left its chain empty", async ({ node, pod }) => {
    node.useFirewall(backend);
    const world = outside(node);
    const flow = `udp ${UPLINK.v4} 53 from 4000`;
    // Any rule that needs them keeps the kernel's flows in being.
    node.sh(`${backend} -A INPUT -m conntrack --ctstate INVALID -j DROP`);
    attach(node, node.pod(), []);
    const chain = attach(node, pod, [udp(53)]);
    await Promise.all([answer(pod, "pod"), answer(node, "host")]);
    expectAnswers(world, { [flow]: "pod" });
    node.sh(`${backend} -t nat -F`);
    chain.del();
    expectAnswers(world, { [flow]: "host" });
  });
});
