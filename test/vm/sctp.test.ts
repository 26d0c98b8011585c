// SCTP clients often keep their source port, and the node takes a new association from that port for the old flow.
// `npm run test:vm` runs this on a kernel that has SCTP.
import { existsSync } from "node:fs";
import { expect } from "vitest";
import { attach, BRIDGE_V4 } from "../firewall/support.ts";
import { FIREWALLS, outside, skipForLackOf, test, UPLINK, waitUntil, type Namespace } from "../support/index.ts";

const MAPPING = { hostPort: 3868, containerPort: 3869, protocol: "sctp" };

/** Tells each client a name. */
function answerSctp(pod: Namespace, name: string) {
  pod.start(["socat", `SCTP4-LISTEN:${MAPPING.containerPort},fork`, `SYSTEM:echo ${name}`]);
  waitUntil(`${name} listens`, () => pod.sh("cat /proc/net/sctp/eps").includes(` ${MAPPING.containerPort} `));
}

function ask(client: Namespace) {
  const options = "sourceport=4000,reuseaddr,connect-timeout=30";
  const { stdout, stderr } = client.run([
    "socat",
    "-u",
    `SCTP4-CONNECT:${UPLINK.v4}:${MAPPING.hostPort},${options}`,
    "-",
  ]);
  waitUntil("the association has ended", () => !client.sh("cat /proc/net/sctp/assocs").includes(UPLINK.v4));
  return `${stdout}${stderr}`.trim();
}

test.for(FIREWALLS)(
  "with %s, a client with a fixed source port reaches the pod that replaces a deleted one",
  (backend, { node, skip }) => {
    if (!existsSync("/proc/net/sctp")) skipForLackOf("SCTP", skip);
    node.useFirewall(backend);
    const world = outside(node);
    const [anchor, first, second] = node.pods(3);
    // The kernel forgets masqueraded flows when their link goes down, as the bridge does with its last port.
    attach(node, anchor, [], {}, {}, BRIDGE_V4);
    const old = attach(node, first, [MAPPING], {}, {}, BRIDGE_V4);
    // A client that keeps trying keeps its flow alive. These timeouts stand in for that.
    node.sh("for file in /proc/sys/net/netfilter/nf_conntrack_sctp_timeout_*; do echo 3600 >$file; done");
    answerSctp(first, "first");
    answerSctp(second, "second");
    expect(ask(world)).toBe("first");
    expect(node.sh("conntrack -L -p sctp")).toContain("sport=4000");

    old.del();
    attach(node, second, [MAPPING], {}, {}, BRIDGE_V4);

    expect(ask(world)).toBe("second");
  },
);
