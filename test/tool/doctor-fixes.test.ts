// Every fix that doctor prints for a firewall, run as printed: it opens the cut paths and no other, and outlasts a reload.
import { expect, test } from "vitest";
import { effort } from "../support/effort.ts";
import { expectReachable, type TestNode } from "../support/index.ts";
import { dockerRules } from "../support/rulesets.ts";
import { INTERNET } from "./cluster.ts";
import { enableUfw, startFirewalld } from "./firewall-managers.ts";
import { clusterWithPods, runFix } from "./fixes.ts";
import { expectClosed, expectOpen, type Kubernetes, kubernetesCluster, listen } from "./kubernetes.ts";
import { expectHealthy, toolJson } from "./support.ts";

interface Manager {
  /** Closes the node as a new installation does. */
  close: (node: TestNode) => void;
  reload: string;
  /** What each command of a fix begins with. */
  speaks: RegExp;
}

/** In a node, the entries of /etc are links to the machine's. */
function writeToEtc(node: TestNode, path: string, text: string) {
  node.must(["sh", "-ec", 'rm -f "/etc/${1%%/*}"; mkdir -p "$(dirname "/etc/$1")"; cat >"/etc/$1"', "sh", path], {
    input: text,
  });
}

const RULES_V4 = `*filter
:INPUT DROP [0:0]
:FORWARD ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
-A INPUT -i lo -j ACCEPT
-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -d 198.51.100.0/24 -j DROP
-A FORWARD -j REJECT --reject-with icmp-host-prohibited
COMMIT
`;

const NFTABLES_CONF = `table inet wall
delete table inet wall
table inet wall {
	chain input {
		type filter hook input priority 0; policy drop;
		iifname "lo" accept
		ct state established,related accept
	}
	chain forward {
		type filter hook forward priority 0;
		ip daddr 198.51.100.0/24 drop
		counter reject with icmpx type admin-prohibited # the rest
	}
}`;

const MANAGERS: Record<string, Manager> = {
  ufw: { close: (node) => enableUfw(node), reload: "ufw reload", speaks: /^ufw / },
  firewalld: { close: (node) => startFirewalld(node), reload: "firewall-cmd --reload", speaks: /^firewall-cmd / },
  "a file for iptables-restore": {
    close(node) {
      writeToEtc(node, "iptables/rules.v4", RULES_V4);
      node.sh(this.reload);
    },
    reload: "iptables-restore </etc/iptables/rules.v4",
    speaks: /^(iptables-nft|sed) /,
  },
  "a file for nft": {
    close(node) {
      writeToEtc(node, "nftables.conf", NFTABLES_CONF);
      node.sh(this.reload);
    },
    reload: "nft -f /etc/nftables.conf",
    speaks: /^(nft|sed|printf) /,
  },
};

// Each of ufw's commands takes a third of a second.
const SLOW_MANAGERS: Record<string, Manager> = {
  "ufw that denies every direction, on iptables-legacy": {
    close: (node) => enableUfw(node, ["default deny outgoing", "deny 6443/tcp"], "iptables-legacy"),
    reload: "ufw reload",
    speaks: /^ufw /,
  },
  "firewalld with the uplink in a zone of its own": {
    close(node) {
      startFirewalld(node);
      node.sh(`firewall-cmd --permanent --zone=drop --add-interface=eth0
        firewall-cmd --permanent --add-rich-rule='rule port port=6443 protocol=tcp reject'; firewall-cmd --reload`);
    },
    reload: "firewall-cmd --reload",
    speaks: /^firewall-cmd /,
  },
};

function expectOnlyNeededOpen(cluster: Kubernetes) {
  const { one, pods, world } = cluster;
  cluster.expectAllOpen();
  expectHealthy(one);
  expectClosed(world, "tcp 172.30.0.1 6443", "tcp 172.30.0.1 10250", "tcp 10.244.1.3 53");
  expectClosed(pods[0], "tcp 172.30.0.1 9100");
}

test.for(Object.entries({ ...MANAGERS, ...effort({}, SLOW_MANAGERS) }))("%s", async ([, manager]) => {
  // In this mode, flanneld's own accept overrules no other table's drop.
  const cluster = await kubernetesCluster("nftables", { firewall: "nftables" });
  const { one, pods, world } = cluster;
  await listen(one, 9100);
  world.ip("route add 10.244.1.0/24 via 172.30.0.1");
  expectOpen(world, "tcp 10.244.1.3 53", "tcp 172.30.0.1 6443");
  manager.close(one);
  expectClosed(pods[0], "tcp 172.30.0.1 6443", "tcp 10.244.2.2 53", `tcp ${INTERNET.v4} 443`);
  expect(toolJson(one, "doctor").status).toBe(1);

  for (const fix of cluster.followFixes()) {
    expect(fix).toMatch(manager.speaks);
    expect(fix).not.toContain("a reload undoes it");
  }
  expectOnlyNeededOpen(cluster);
  one.sh(manager.reload);
  expectOnlyNeededOpen(cluster);
});

test("firewalld's fixes for both families, with its iptables backend", async () => {
  const running = await clusterWithPods({ dualStack: true, firewall: "nftables" });
  const { one, pods } = running;
  startFirewalld(one, "iptables-nft");
  for (const { fix } of toolJson(one, "doctor").findings) runFix(running, fix);
  one.sh("firewall-cmd --reload");
  for (const address of ["10.244.2.2", "fd00:10:244:2::2", INTERNET.v4, INTERNET.v6]) expectReachable(pods[0], address);
  expectHealthy(one);
});

function startDocker(node: TestNode, version: 27 | 28 | 29) {
  dockerRules(node, "nft", version);
  node.ip("link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0");
}

/** As k3s's and kubeadm's manuals have it. */
const GUIDES: Record<string, (node: TestNode) => void> = {
  ufw: (node) => enableUfw(node, ["allow 6443/tcp", "allow 8472/udp", "allow from 10.244.0.0/16 to any"]),
  firewalld(node) {
    startFirewalld(node);
    node.sh(
      `firewall-cmd --add-port=6443/tcp --add-port=8472/udp; firewall-cmd --zone=trusted --add-source=10.244.0.0/16`,
    );
  },
  "Docker 27": (node) => startDocker(node, 27),
  "Docker 28": (node) => startDocker(node, 28),
  "Docker 29": (node) => startDocker(node, 29),
};

test.for(Object.entries(GUIDES))("a node with %s, set up by the manuals, needs no fix", async ([, setUp]) => {
  const cluster = await kubernetesCluster();
  setUp(cluster.one);
  // firewalld flushes iptables when it starts, and both of these write their rules again.
  cluster.one.restartFlanneld();
  await cluster.restartKubeProxy();
  cluster.expectAllOpen();
  expectHealthy(cluster.one);
  expect(toolJson(cluster.one, "doctor").paths.filter(({ verdict }) => verdict === "unknown")).toEqual([]);
  expect(toolJson(cluster.one, "probe").status).toBe(0);
});
