// tuning's verbs and options.
import { expect } from "vitest";
import {
  attach,
  chainedFiles,
  expectError,
  expectReachable,
  hostVeth,
  keeping,
  link,
  numberedNetwork,
  type Namespace,
  sysctl,
  test,
} from "../../support/index.ts";

const MAC = "02:00:00:00:00:aa";
const LINK_OPTIONS = { mac: MAC.toUpperCase(), promisc: true, mtu: 1400, allmulti: true, txQLen: 77 };
const SOMAXCONN = "net/core/somaxconn";

function settings(pod: Namespace) {
  const { address, flags, mtu, txqlen = 0 } = link(pod, "eth0");
  return {
    mac: address,
    promisc: flags.includes("PROMISC"),
    mtu,
    allmulti: flags.includes("ALLMULTI"),
    txQLen: txqlen,
  };
}

test("with no options it prints prevResult and leaves no file", ({ node }) => {
  const { pod, config, result } = attach(node, "tuning");
  expect(node.add(pod, config)).toEqual(result);
  pod.ip("link set eth0 promisc on");
  node.succeeds("CHECK", pod, config);
  expect(chainedFiles(node)).toEqual([]);
  node.del(pod, config);
  node.succeeds("STATUS", undefined, { ...config, cniVersion: "1.1.0" });
});

test("ADD sets the link, both ends' MTU and the result, and DEL restores what was there before the first ADD", ({
  node,
}) => {
  const { pod, config, result } = attach(node, "tuning", LINK_OPTIONS);
  const before = settings(pod);
  const newest = { ...config, cniVersion: "1.1.0", prevResult: { ...result, cniVersion: "1.1.0" } };
  node.add(pod, { ...config, ...LINK_OPTIONS, mtu: 1300, txQLen: undefined });
  const [bridge, hostEnd, podEnd] = result.interfaces;
  expect(node.add(pod, newest).interfaces).toEqual([
    bridge,
    { ...hostEnd, mtu: 1400 },
    { ...podEnd, mac: MAC, mtu: 1400 },
  ]);
  expect([settings(pod), hostVeth(node, pod).mtu]).toEqual([{ ...LINK_OPTIONS, mac: MAC }, 1400]);
  expect(JSON.parse(node.read(`/run/cni/tuning/${pod.id}_eth0.json`))).toEqual(before);
  node.succeeds("CHECK", pod, config);
  node.check(pod, numberedNetwork(), result);
  expectReachable(node, "10.1.0.2", "-s", "1450");

  node.del(pod, { ...config, mtu: "bad", dataDir: 1, prevResult: undefined }, { args: "UNKNOWN=1" });
  expect([settings(pod), hostVeth(node, pod).mtu, chainedFiles(node)]).toEqual([before, 1500, []]);
});

test("CHECK names each setting that has changed", ({ node }) => {
  const { pod, config } = attach(node, "tuning", { ...LINK_OPTIONS, sysctl: { "net.core.somaxconn": "500" } });
  const changes = {
    "ip link set eth0 address 02:00:00:00:00:01": "Ethernet of eth0",
    "ip link set eth0 promisc off": "promisc of eth0",
    "ip link set eth0 mtu 1300": "MTU of eth0 is 1400, current value is 1300",
    "ip link set eth0 allmulticast off": "all-multicast mode of eth0",
    "ip link set eth0 txqueuelen 1": "Transmit Queue Length of eth0",
    [`echo 9 >/proc/sys/${SOMAXCONN}`]: `value of /proc/sys/${SOMAXCONN} is 500, current value is 9`,
  };
  for (const [change, phrase] of Object.entries(changes)) {
    node.add(pod, config);
    pod.sh(change);
    expectError(node.fails("CHECK", pod, config), 101, `Error: Tuning configured ${phrase}`);
  }
});

test("args.cni overrides every option, and the MAC has upstream's order of precedence", ({ node }) => {
  const { pod, config } = attach(node, "tuning", LINK_OPTIONS);
  const mac = (last: number) => `02:00:00:00:00:0${last}`;
  const args = `IgnoreUnknown=1;K8S_POD_NAME=web;MAC=${mac(1)}`;
  const cni = { mac: mac(3), promisc: false, mtu: 1450, allmulti: false, txQLen: 0 };
  node.add(
    pod,
    { ...config, runtimeConfig: { mac: mac(2) }, args: { cni: { ...cni, sysctl: { "net.core.somaxconn": "321" } } } },
    { args },
  );
  expect([settings(pod), sysctl(pod, SOMAXCONN)]).toEqual([cni, "321"]);
  node.add(pod, { ...config, runtimeConfig: { mac: mac(2) } }, { args });
  expect(settings(pod).mac).toBe(mac(2));
  node.add(pod, config, { args });
  expect(settings(pod).mac).toBe(mac(1));
});

test("sysctls are set in the pod alone, and CHECK allows the kernel's own spelling of them", ({ node, pod }) => {
  const call = { ifname: "eth0.5" };
  const prevResult = node.add(pod, numberedNetwork(), call);
  const values = {
    "net.core.somaxconn": "0x200",
    "net/ipv4/ip_local_port_range": "2000  3000",
    "net.ipv4.ip_local_reserved_ports": "2001,2002,2003",
    "net.ipv4.conf.IFNAME.arp_filter": "1",
    "net.ipv4.route.flush": "1",
  };
  const config = { cniVersion: "1.0.0", name: "net1", type: "tuning", prevResult, sysctl: values };
  const onNode = sysctl(node, SOMAXCONN);
  node.add(pod, config, call);
  const paths = [SOMAXCONN, "net/ipv4/ip_local_port_range", "net/ipv4/conf/eth0.5/arp_filter"];
  expect([...paths.map((path) => sysctl(pod, path)), sysctl(node, SOMAXCONN)]).toEqual([
    "512",
    "2000\t3000",
    "1",
    onNode,
  ]);
  node.succeeds("CHECK", pod, config, call);
});

test("no spelling of a key leaves the pod's network sysctls", ({ node }) => {
  const { pod, config } = attach(node, "tuning");
  // No value is given and the node is unprivileged, so even a key that got through would change nothing.
  const refusal = (key: string, ifname = "eth0") =>
    node.fails("ADD", pod, { ...config, sysctl: { [key]: "" } }, { ifname });
  const outsideNet = [
    "kernel.hostname",
    "/kernel/hostname",
    "../sys/kernel/hostname",
    "netx.a",
    "net",
    "net.",
    "",
    "IFNAME.hostname",
  ];
  const machineWide = [
    "net.netfilter.nf_conntrack_max",
    "/net//netfilter.nf_conntrack_buckets.",
    "net.netfilter.nf_hooks_lwtunnel",
  ];
  for (const key of [...outsideNet, ...machineWide, "net.core.somaxconn\0"])
    expectError(refusal(key, "kernel"), 7, "invalid net sysctl key", "sysctl[");
  for (const key of ["net/../kernel/hostname", "net.IFNAME.kernel.hostname"])
    expectError(refusal(key, "..."), 7, /open \/proc\/sys\/net\/(\.\.\.\/)?kernel\/hostname/);
  for (const ifname of ["..", "../kernel"]) expect(refusal("net.IFNAME.kernel.hostname", ifname).code).toBe(4);
});

test("the allowlist has a regular expression on each line, which a name must match as it is written", ({ node }) => {
  const { pod, config } = attach(node, "tuning");
  const file = "/etc/cni/tuning/allowlist.conf";
  const withKey = (key: string) => ({ ...config, args: { cni: { sysctl: { [key]: "1" } } } });
  node.write(file, "\ufeff^net\\.ipv4\\.conf\\.IFNAME\\.[[:lower:]_]*$\r\n\r\n  somax(conn)?\r\n");
  for (const key of ["net.ipv4.conf.IFNAME.arp_filter", "net.core.somaxconn"]) node.add(pod, withKey(key));
  const refused = withKey("net.ipv4.conf.eth0.arp_ignore");
  expectError(node.fails("ADD", pod, refused), 7, "Sysctl net.ipv4.conf.eth0.arp_ignore is not allowed", file);
  node.write(file, "");
  expectError(node.fails("ADD", pod, refused), 7, "is not allowed");
  node.write(file, "net(\n");
  expectError(node.fails("ADD", pod, refused), 7, "error parsing regexp", file);
  expect(sysctl(pod, "net/ipv4/conf/eth0/arp_ignore")).toBe("0");
});

test("a refused ADD names the field, and leaves the pod and the node as they were", ({ node }) => {
  const good = { "net.core.somaxconn": "500" };
  const { pod, config } = attach(node, "tuning", { ...LINK_OPTIONS, sysctl: good }, numberedNetwork(1, true));
  const state = () => [settings(pod), hostVeth(node, pod).mtu, sysctl(pod, SOMAXCONN), chainedFiles(node)];
  const before = state();
  const refusals: [object, ...string[]][] = [
    [{ prevResult: undefined }, "Required prevResult missing"],
    [{ mac: "nonsense" }, "invalid args nonsense for MAC addr", "mac:"],
    [{ runtimeConfig: { mac: "01:00:00:00:00:01" } }, "runtimeConfig.mac"],
    [{ mtu: 67 }, "mtu:"],
    [{ mtu: 1279 }, "mtu:", "IPv6"],
    [{ args: { cni: { mtu: "1400" } } }, "args.cni.mtu must be"],
    [{ txQLen: -1 }, "txQLen must be"],
    [{ promisc: "true" }, "promisc must be"],
    [{ sysctl: [] }, "sysctl must be an object"],
    [{ sysctl: { "net.core.somaxconn": 500 } }, 'sysctl["net.core.somaxconn"] must be a string'],
    [{ sysctl: { ...good, "net.core.nonsense": "1" } }, 'sysctl["net.core.nonsense"]', "no such sysctl"],
    [{ sysctl: { ...good, "net.ipv4.ip_default_ttl": "many" } }, 'sysctl["net.ipv4.ip_default_ttl"]', '"many"'],
  ];
  for (const [options, ...phrases] of refusals)
    expectError(node.fails("ADD", pod, { ...config, ...options }), 7, ...phrases);
  const twice = JSON.stringify(config).replace('"500"', '"500","net.core.somaxconn":"501"');
  expectError(node.fails("ADD", pod, twice, { as: "tuning" }), 7, "duplicated sysctl keys");
  expectError(node.fails("ADD", pod, config, { args: "MAC=x" }), 4, "invalid args x for MAC addr");
  expectError(node.fails("ADD", pod, config, { ifname: "eth9" }), 4, "CNI_IFNAME");
  expect(node.fails("ADD", pod, config, { netns: "/run/netns/gone" }).code).toBe(8);
  expect(state()).toEqual(before);
});

test("an MTU too small for IPv6 does not reach the bridge, where other pods have IPv6", ({ node }) => {
  const neighbour = attach(node, "tuning", {}, numberedNetwork(1, true));
  const { pod, config } = attach(
    node,
    "tuning",
    { mtu: 1000 },
    { ...numberedNetwork(2), bridge: "br1", isGateway: false, isDefaultGateway: false },
  );
  node.add(pod, config);
  expect([link(pod, "eth0").mtu, link(node, "br1").mtu]).toEqual([1000, 1500]);
  expectReachable(neighbour.pod, "fd00:1::1");
});

test("the backup goes with a DEL that has no namespace, with bridge's DEL, with a reclaim and with GC", ({ node }) => {
  const options = { mtu: 1400, dataDir: "/run/elsewhere" };
  const all = Array.from({ length: 6 }, () => attach(node, "tuning", options));
  for (const { pod, config } of all) node.add(pod, config);
  const [deleted, unchained, reclaimed, dead, unlisted, kept] = all;
  const expectGone = ({ pod }: typeof kept) => expect(node.list(options.dataDir).join()).not.toContain(pod.id);
  const gc = { ...kept.config, cniVersion: "1.1.0", prevResult: undefined };

  node.del(deleted.pod, { ...deleted.config, dataDir: undefined }, { netns: "" });
  expectGone(deleted);
  node.del(unchained.pod, unchained.network);
  expectGone(unchained);
  node.vanish(reclaimed.pod);
  node.add(node.pod(), reclaimed.network, { args: `IP=${reclaimed.address}` });
  expectGone(reclaimed);
  node.vanish(dead.pod);
  node.succeeds("GC", undefined, gc);
  expect(node.list(options.dataDir)).toEqual([unlisted, kept].map(({ pod }) => `${pod.id}_eth0.json`).sort());
  node.succeeds("GC", undefined, keeping(gc, [kept.pod]));
  expect([node.list(options.dataDir), chainedFiles(node).length]).toEqual([[`${kept.pod.id}_eth0.json`], 1]);
});

test("a late DEL leaves another pod alone that its namespace's path now leads to", ({ node }) => {
  const [gone, other] = [attach(node, "tuning", { mac: MAC }), attach(node, "tuning")];
  node.add(gone.pod, gone.config);
  const before = settings(other.pod);
  node.del(gone.pod, gone.config, { netns: other.pod.netns });
  expect([settings(other.pod), chainedFiles(node)]).toEqual([before, []]);
});
