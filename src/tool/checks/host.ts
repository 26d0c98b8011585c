// The kernel settings that pod traffic depends on.
import { FAMILIES, type Family } from "../../ip/address.ts";
import { parseHex } from "../../ip/digits.ts";
import { forwardingSysctl } from "../../plugins/bridge/gateway.ts";
import { iptablesName } from "../../rules/iptables.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { readSysctl } from "../../sys/sysctl.ts";
import { readHostRoutes } from "../node/host-routes.ts";
import type { Network } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { shellWord } from "../report/wording.ts";

/** linux/if_addr.h */
const IFA_F_PERMANENT = 0x80;

const PERSIST = "and put the same in a file in /etc/sysctl.d";

/** As sysctl(8) spells it, where a dot in an interface's name becomes a slash. */
function sysctlName(path: string): string {
  const parts = path.split("/").map((part) => part.split(".").join("/"));
  return `net.${parts.join(".")}`;
}

function setting(path: string, value: string): string {
  return `sysctl -w ${shellWord(sysctlName(path))}=${value}, ${PERSIST}`;
}

function checkForwarding(findings: Findings, family: Family): void {
  const path = forwardingSysctl(family);
  if (readSysctl(path) !== "0") return;
  findings.warning(
    "forwarding-off",
    `IPv${family} forwarding is off, so pods reach nothing beyond the node`,
    `${sysctlName(path)} is 0; each ADD turns it on, but reloading the sysctls may turn it off again`,
    setting(path, "1"),
  );
}

function checkBridgeNetfilter(findings: Findings, family: Family): void {
  const path = `bridge/bridge-nf-call-${iptablesName(family)}`;
  const value = readSysctl(path);
  const summary = "bridged traffic bypasses iptables, so a Service fails when its pod is on the caller's node";
  if (value === undefined) {
    const fix = "modprobe br_netfilter, and name it in a file in /etc/modules-load.d";
    findings.warning("no-br-netfilter", summary, "br_netfilter is not loaded: /proc/sys/net/bridge is missing", fix);
  } else if (value === "0") {
    findings.warning("no-br-netfilter", summary, `${sysctlName(path)} is 0`, setting(path, "1"));
  }
}

/** Links with a global address that has a lifetime. It is the last trace of a router once its route has been dropped. */
function autoconfiguredLinks(): string[] {
  const lines = (readTextIfPresent("/proc/self/net/if_inet6", 16 * 1024 * 1024) ?? "").split("\n");
  // Address, index, prefix length, scope, flags, name.
  const rows = lines.map((line) => line.split(" ").filter((word) => word !== ""));
  const dynamic = rows.filter((row) => row[3] === "00" && (parseHex(row[4] ?? "") & IFA_F_PERMANENT) === 0);
  return dynamic.map((row) => row[5] ?? "");
}

/** At 1, accept_ra holds only while forwarding is off. At 0, a network manager does the listening, whatever forwarding is. */
function checkRouterAdvertisements(findings: Findings): void {
  const defaults = readHostRoutes().filter((route) => route.dst.address.family === 6 && route.dst.length === 0);
  if (defaults.some((route) => !route.isAdvertised)) return;
  for (const name of [...defaults.map((route) => route.linkName), ...autoconfiguredLinks()]) {
    const path = `ipv6/conf/${name}/accept_ra`;
    if (readSysctl(path) !== "1") continue;
    findings.warning(
      "router-advertisements",
      `IPv6 forwarding, which pods need, takes the host's default route on ${name} away`,
      `${name} is configured by router advertisements, and ${sysctlName(path)} is 1, which ignores them while forwarding`,
      setting(path, "2"),
    );
  }
}

export function checkHostSettings(findings: Findings, network: Network): void {
  const subnets = network.subnets();
  for (const family of FAMILIES) {
    const isUsed = subnets.length === 0 ? family === 4 : subnets.some((subnet) => subnet.address.family === family);
    if (!isUsed) continue;
    checkForwarding(findings, family);
    if (network.usesBridge()) checkBridgeNetfilter(findings, family);
    if (family === 6) checkRouterAdvertisements(findings);
  }
}
