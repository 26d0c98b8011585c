// The real ufw and firewalld on a test node, with the settings that Debian installs. Their files are the node's own.
import { findProgram } from "../../scripts/lib/paths.ts";
import { MANAGERS_SBIN } from "../../scripts/tools/firewall-managers.ts";
import { toolHome } from "../../scripts/tools/paths.ts";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";
import { waitUntil } from "../../testbed/wait.ts";

type Iptables = "iptables-nft" | "iptables-legacy";

export const SYSTEM_BUS = "/run/dbus/system_bus_socket";

const BUS_CONFIG = `<busconfig>
  <listen>unix:path=${SYSTEM_BUS}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>`;

/** Gives the managers their programs. A test node loads no kernel modules. */
function linkPrograms(node: ThrowawayNode, iptables: Iptables) {
  const names = ["iptables", "iptables-restore", "ip6tables", "ip6tables-restore"];
  const variant = (name: string) => findProgram(name.replace("tables", iptables.slice("ip".length)));
  const links = [...names.map((name) => [variant(name), name]), [findProgram("true"), "modprobe"]];
  node.must(["mkdir", "-p", MANAGERS_SBIN]);
  for (const [target, name] of links) node.must(["ln", "-sf", target, `${MANAGERS_SBIN}/${name}`]);
}

/** Starts a system bus that only this node can reach. */
export function startSystemBus(node: ThrowawayNode) {
  node.write("/run/dbus/bus.conf", BUS_CONFIG);
  const bus = node.start(["dbus-daemon", "--config-file=/run/dbus/bus.conf", "--nofork", "--nosyslog"]);
  bus.stderr.resume();
  waitUntil("the bus listens", () => node.exists(SYSTEM_BUS));
  return bus;
}

/** Starts a bus and firewalld, and waits for its rules. `firewall-cmd` then works on the node. Both end with the node. */
export function startFirewalld(node: ThrowawayNode, backend: "nftables" | Iptables = "nftables") {
  linkPrograms(node, backend === "nftables" ? "iptables-nft" : backend);
  node.sh(
    `rm -rf /etc/firewalld; cp -r "$1/etc/firewalld" /etc
    sed -i "s/^FirewallBackend=.*/FirewallBackend=$2/" /etc/firewalld/firewalld.conf`,
    toolHome("firewalld"),
    backend === "nftables" ? backend : "iptables",
  );
  const bus = startSystemBus(node);
  const firewalld = node.start(["sh", "-c", "exec firewalld --nofork --log-target console >/run/firewalld.log 2>&1"]);
  const ask = ["dbus-send", "--system", "--print-reply", "--dest=org.fedoraproject.FirewallD1"];
  const state = ["/org/fedoraproject/FirewallD1", "org.freedesktop.DBus.Properties.Get"];
  const isRunning = () =>
    node.run([...ask, ...state, "string:org.fedoraproject.FirewallD1", "string:state"]).stdout.includes('"RUNNING"');
  try {
    waitUntil("firewalld runs", () => node.run(["sleep", "0.2"]).status === 0 && isRunning(), 90_000);
  } catch (error) {
    throw new Error(`firewalld did not start:\n${node.read("/run/firewalld.log")}`, { cause: error });
  }
  return { bus, firewalld };
}

/** Runs each of `commands` as the arguments of `ufw`, and then enables it. */
export function enableUfw(node: ThrowawayNode, commands: string[] = [], iptables: Iptables = "iptables-nft") {
  linkPrograms(node, iptables);
  // In a node, the entries of /etc are links to the machine's, so each link goes before anything is written.
  node.sh(
    `rm -f /etc/ufw /etc/default; cp -r "$1/etc/ufw" "$1/etc/default" /etc
    cp "$1"/usr/share/ufw/iptables/*.rules "$1/usr/share/ufw/ufw.conf" /etc/ufw
    ${commands.map((command) => `ufw ${command}`).join("\n")}
    ufw --force enable`,
    toolHome("ufw"),
  );
}
