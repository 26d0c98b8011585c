// The kinds of damage. Those to what flannel owns return the milliseconds until it was mended.
import { expect } from "vitest";
import type { Random } from "../../support/random.ts";
import {
  dropOnSwitch,
  eventually,
  FOREIGN_SOURCES,
  LARGE_PACKETS,
  linkOf,
  nodeObject,
  vxlanAnnotations,
} from "../support/index.ts";
import type { ChaosCluster, Member } from "./cluster.ts";

export interface Blow {
  cluster: ChaosCluster;
  victim: Member;
  /** Another node, which may be upstream's. */
  other: Member;
  random: Random;
}

type Damage = (blow: Blow) => Promise<number | "named">;

/** Runs in the node, so that the time holds no more than the last look. The looks themselves slow the daemon a little. */
const TIMED = `. /run/describe >/run/before; sh -ec "$1"; start=$(date +%s%N)
  for look in $(seq 3000); do
    . /run/describe >/run/after
    if cmp -s /run/before /run/after; then echo $((($(date +%s%N) - start) / 1000000)); exit; fi
    sleep 0.02
  done
  diff /run/before /run/after >&2`;

function inKernel(scriptFor: (blow: Blow) => string): Damage {
  return async (blow) => {
    const { status, stdout, stderr } = await blow.victim.node.runAsync(["sh", "-ec", TIMED, "sh", scriptFor(blow)], {
      timeoutMs: 300_000,
    });
    expect(status, stderr).toBe(0);
    return Number(stdout);
  };
}

async function timed(damage: () => unknown, isMended: () => unknown) {
  await damage();
  const start = performance.now();
  await eventually(isMended);
  return Math.round(performance.now() - start);
}

const firstAddress = ({ node }: Member) => node.subnet.split("/")[0];
const macOf = ({ node }: Member) => linkOf(node, "flannel.1").address;
const vethOf = ({ node }: Member) => /veth\w+/.exec(node.ip("link show master cni0"))![0];
const stray = ({ random }: Blow) => 100 + random.below(100);
const inMode = (iptables: string, nft: string) =>
  inKernel(({ victim }) => (victim.usesNftables ? `nft ${nft}` : `iptables-nft ${iptables}`));

const KERNEL: Record<string, Damage> = {
  "delete the tunnel": inKernel(() => "ip link del flannel.1"),
  "take the tunnel down": inKernel(() => "ip link set flannel.1 down"),
  "change the tunnel's MTU": inKernel((blow) => `ip link set flannel.1 mtu ${1200 + stray(blow)}`),
  "change the tunnel's MAC": inKernel(
    (blow) => `ip link set flannel.1 address 02:00:00:00:09:${stray(blow).toString(16)}`,
  ),
  "change the tunnel's source": inKernel((blow) => `ip link set flannel.1 type vxlan local 172.30.0.${stray(blow)}`),
  "flush the tunnel's addresses": inKernel(() => "ip -4 address flush dev flannel.1"),
  "delete a route": inKernel(({ other }) => `ip route del ${other.node.subnet}`),
  "blackhole a route": inKernel(({ other }) => `ip route replace blackhole ${other.node.subnet}`),
  "add a stale route": inKernel((blow) => `ip route add 10.244.${stray(blow)}.0/24 dev flannel.1`),
  "delete a neighbour": inKernel(({ other }) => `ip neighbour del ${firstAddress(other)} dev flannel.1`),
  "spoil a neighbour": inKernel(
    ({ other }) => `ip neighbour replace ${firstAddress(other)} lladdr 02:00:00:00:08:08 dev flannel.1`,
  ),
  "delete an FDB entry": inKernel(({ other }) => `bridge fdb del ${macOf(other)} dev flannel.1`),
  "spoil an FDB entry": inKernel(
    (blow) => `bridge fdb replace ${macOf(blow.other)} dev flannel.1 dst 172.30.0.${stray(blow)}`,
  ),
  "flap the uplink": inKernel(
    () => `v4=$(ip route show default); v6=$(ip -6 route show default)
      ip link set eth0 down; ip link set eth0 up; ip route add $v4; ip -6 route add $v6`,
  ),
  "flush the masquerade": inMode("-t nat -F FLANNEL-POSTRTG", "flush chain ip flannel-ipv4 postrtg"),
  "flush the forward rules": inMode("-F FORWARD", "delete table ip flannel-ipv4"),
  "put a drop among the forward rules": inMode("-I FLANNEL-FWD -j DROP", "insert rule ip flannel-ipv4 forward drop"),
  "flush the NAT table": inKernel(() => "iptables-nft -t nat -F"),
  "delete the NAT table": inKernel(() => "nft delete table ip nat"),
  "delete the bridge": inKernel(() => "ip link del cni0"),
  "take the bridge down": inKernel(() => "ip link set cni0 down"),
  "flush the gateway": inKernel(() => "ip -4 address flush dev cni0"),
  "detach a pod": inKernel(({ victim }) => `ip link set ${vethOf(victim)} nomaster`),
  "switch forwarding off": inKernel(() => "echo 0 >/proc/sys/net/ipv4/ip_forward"),
  "change the uplink's MTU, and back": async ({ victim: { node } }) => {
    const change = (mtu: number) =>
      timed(
        () => node.ip(`link set eth0 mtu ${mtu}`),
        () =>
          expect([linkOf(node, "flannel.1").mtu, node.read("/run/flannel/subnet.env")]).toEqual([
            mtu - 50,
            expect.stringContaining(`MTU=${mtu - 50}`),
          ]),
      );
    return Math.max(await change(1400), await change(1500));
  },
  "change a node's address, and back": async ({ cluster }) => {
    const [witness, , { node }] = cluster.members;
    const gateway = node.address.replace(/1$/, "254");
    const move = (from: string, to: string) =>
      timed(
        () =>
          node.ip(
            `address del ${from}/24 dev eth0`,
            `address add ${to}/24 dev eth0`,
            `route add default via ${gateway}`,
          ),
        () => expect(witness.node.sh("bridge fdb show dev flannel.1")).toContain(` dst ${to} `),
      );
    return Math.max(await move(node.address, `${node.address}1`), await move(`${node.address}1`, node.address));
  },
};

function inAnnotations(changes: Record<string, string | null>): Damage {
  return async ({ cluster: { kubernetes }, victim: { node } }) => {
    const before = await kubernetes.annotations(node.name);
    return timed(
      () => kubernetes.annotate(node.name, changes),
      async () => expect(await kubernetes.annotations(node.name)).toEqual(before),
    );
  };
}

const STORE: Record<string, Damage> = {
  "remove the announcement": inAnnotations({ "backend-data": null, "public-ip": null }),
  "announce another MAC": inAnnotations({ "backend-data": '{"VNI":1,"VtepMAC":"02:00:00:00:07:07"}' }),
  "announce another address": inAnnotations({ "public-ip": "172.29.0.77" }),
  "a node joins, and leaves": async ({ cluster: { kubernetes }, victim: { node } }) => {
    const visitor = nodeObject("visitor", ["10.244.99.0/24"], vxlanAnnotations("172.29.0.99", "02:00:00:00:09:99"));
    const routes = () => node.ip("route show 10.244.99.0/24");
    const joined = await timed(
      () => kubernetes.create(visitor),
      () => expect(routes()).not.toBe(""),
    );
    return Math.max(
      joined,
      await timed(
        () => kubernetes.delete("visitor"),
        () => expect(routes()).toBe(""),
      ),
    );
  },
};

/** Damage that is not flannel's to mend. It lasts until an alert names it. */
function untilNamed(alertFor: (blow: Blow) => string, start: (blow: Blow) => () => unknown): Damage {
  return async (blow) => {
    const undo = start(blow);
    await eventually(async () => expect(await blow.cluster.alerts()).toContain(alertFor(blow)));
    undo();
    return "named";
  };
}

const farNode = ({ cluster }: Blow) => cluster.members[2].node;

const ELSEWHERE: Record<string, Damage> = {
  "block the tunnel's port on the switch": untilNamed(
    (blow) => `FlannelettePeerUnreachable ${farNode(blow).name} all`,
    (blow) => dropOnSwitch(blow.cluster.lan, farNode(blow), "udp dport 8472"),
  ),
  "lower the switch's MTU": untilNamed(
    (blow) => `FlannelettePeerUnreachable ${farNode(blow).name} large`,
    (blow) => dropOnSwitch(blow.cluster.lan, farNode(blow), `udp dport 8472 ${LARGE_PACKETS}`),
  ),
  "another program drops forwarded packets": untilNamed(
    () => "FlanneletteProblem forward-drop",
    ({ victim: { node } }) => {
      node.sh("nft 'add table ip rival; add chain ip rival f { type filter hook forward priority 0; policy drop; }'");
      return () => node.sh("nft delete table ip rival");
    },
  ),
};

/** Upstream's node would stay cut off, so only our two near nodes are parted. */
const fallBack: Damage = async ({ cluster: { lan, members } }) => {
  const [one, other] = members;
  let lift = () => {};
  const ms = await timed(
    () => (lift = dropOnSwitch(lan, one.node, `${FOREIGN_SOURCES[0]} ip daddr ${other.node.subnet}`)),
    () => {
      expect(one.node.ip(`route show ${other.node.subnet}`)).toContain("flannel.1");
      expect(other.node.ip(`route show ${one.node.subnet}`)).toContain("flannel.1");
    },
  );
  lift();
  return ms;
};

/** The weights keep the slow kinds rare. */
export const FAMILIES = {
  kernel: { weight: 78, kinds: KERNEL },
  store: { weight: 16, kinds: STORE },
  elsewhere: { weight: 4, kinds: ELSEWHERE },
  fallback: { weight: 2, kinds: { "the switch drops pods' addresses": fallBack } as Record<string, Damage> },
};
