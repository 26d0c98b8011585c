// flanneld's masquerade and forward rules, read back with iptables and nft, and tried with packets.
import { describe, expect, test } from "vitest";
import { findProgram, TOOLS_PATH } from "../../scripts/lib/paths.ts";
import {
  addKubeletHint,
  addPod,
  configFor,
  dropForwarded,
  FAMILIES,
  imagePath,
  type Mode,
  MODES,
  OUTSIDE,
  programOf,
  programsRun,
  REMOTE_POD,
  rulesIn,
  seenAs,
  upstreamRules,
  useEcho,
  VARIANTS,
  writeUpstreamRules,
} from "./firewall-support.ts";
import {
  ALLOC,
  fileStore,
  type LanNode,
  type Launch,
  NODES_FILE,
  startEtcd,
  startFlanneld,
  UPSTREAM_DAEMON,
  useLan,
} from "./support/index.ts";

const lan = useLan();
useEcho(lan);

/** A node whose kubelet uses the mode's variant of iptables. */
async function nodeFor(mode: Mode) {
  const node = await lan.addNode();
  if (mode !== "nftables") addKubeletHint(node, mode);
  return node;
}

async function start(node: LanNode, mode: Mode, ...launches: Launch[]) {
  const store = fileStore(node, `${node.name} ${node.address} ${node.subnet} ${node.addressV6} ${node.subnetV6}\n`);
  const stock = { config: configFor(mode), args: ["--ip-masq", "--iptables-resync=1"], env: { PATH: imagePath(node) } };
  const daemon = startFlanneld(node, store, stock, ...launches);
  await daemon.ready();
  return daemon;
}

const modesWithRules = (node: LanNode) => MODES.filter((mode) => rulesIn(node, mode).length > 0);

/** A rule that is written again gets another handle. */
const handles = (node: LanNode) => node.must(["nft", "--handle", "--stateless", "list", "ruleset"]);
const restores = (node: LanNode) => programsRun(node).filter((name) => name.endsWith("-restore"));

function flush(node: LanNode, mode: Mode) {
  if (mode === "nftables") return node.must(["nft", "flush", "ruleset"]);
  const script =
    "for program; do for table in filter nat mangle; do $program -t $table -F; $program -t $table -X; done; done";
  return node.sh(script, ...FAMILIES.map((family) => programOf(mode, family)));
}

describe.for(MODES)("in %s", (mode) => {
  test("upstream's rules let pods out and masquerade them, and return after a flush", async () => {
    const node = await nodeFor(mode);
    const { pod, addresses } = addPod(node);
    if (mode !== "nftables") dropForwarded(node, mode);
    const wanted = upstreamRules(node, mode);
    const expectWorking = () => {
      expect(rulesIn(node, mode)).toEqual(wanted);
      expect(modesWithRules(node)).toEqual([mode]);
      expect(seenAs(pod, OUTSIDE)).toEqual([node.address, node.addressV6]);
      expect(seenAs(pod, REMOTE_POD)).toEqual(addresses);
    };
    const daemon = await start(node, mode);
    expectWorking();

    daemon.process.kill("SIGSTOP");
    flush(node, mode);
    if (mode === "nftables") expect(seenAs(pod, OUTSIDE)).toEqual(addresses);
    else for (const target of OUTSIDE) expect(pod.run(["ping", "-c1", "-W0.1", target]).status).toBe(1);
    daemon.process.kill("SIGCONT");
    await daemon.until(() => expect(rulesIn(node, mode)).toEqual(wanted));
    expectWorking();
    if (mode !== "iptables-legacy") expect(programsRun(node)).toEqual([]);
  });

  test("rules that upstream wrote are left as they are, and so are our own", async () => {
    const node = await nodeFor(mode);
    writeUpstreamRules(node, node, mode);
    const before = handles(node);
    await (await start(node, mode)).stop();
    expect([handles(node), restores(node)]).toEqual([before, []]);

    const fresh = await nodeFor(mode);
    await (await start(fresh, mode)).stop();
    const written = handles(fresh);
    await start(fresh, mode);
    expect([handles(fresh), restores(fresh)]).toEqual([written, []]);
  });

  test("a feature or a family that is switched off takes its rules along", async () => {
    const node = await nodeFor(mode);
    const { pod, addresses } = addPod(node);
    writeUpstreamRules(node, node, mode);
    const after = async (launch: Launch) => {
      await (await start(node, mode, launch)).stop();
      return rulesIn(node, mode).join("\n");
    };
    const plain = await after({ args: ["--ip-masq-fully-random-disable"] });
    expect(plain).toBe(
      upstreamRules(node, mode)
        .join("\n")
        .replace(/ --random-fully| fully-random/g, ""),
    );
    expect(seenAs(pod, OUTSIDE)).toEqual([node.address, node.addressV6]);

    expect(await after({ config: { ...configFor(mode), EnableIPv6: false } })).not.toContain("fd00");
    expect(seenAs(pod, OUTSIDE)).toEqual([node.address, addresses[1]]);

    const forwardOnly = await after({ args: ["--ip-masq=false"] });
    expect(forwardOnly).toMatch(/FLANNEL-FWD|chain forward/);
    expect(forwardOnly).not.toMatch(/postrtg/i);
    expect(seenAs(pod, OUTSIDE)).toEqual(addresses);

    expect(await after({ args: ["--ip-masq=false", "--iptables-forward-rules=false"] })).not.toMatch(/FLANNEL|chain/);
  });

  test("the rules of the other backends are removed, but for the accepts that nftables cannot replace", async () => {
    const node = await nodeFor(mode);
    for (const other of MODES) if (other !== mode) writeUpstreamRules(node, node, other);
    await start(node, mode);
    expect(rulesIn(node, mode)).toEqual(upstreamRules(node, mode));
    for (const other of MODES.filter((candidate) => candidate !== mode)) {
      const accepts = upstreamRules(node, other).filter((rule) => rule.includes("FLANNEL-FWD"));
      expect(rulesIn(node, other)).toEqual(mode === "nftables" ? accepts : []);
    }
  });
});

describe.for(VARIANTS)("in %s", (variant) => {
  test("misordered and doubled rules are put right, and the administrator's stay where they are", async () => {
    const node = await nodeFor(variant);
    writeUpstreamRules(node, node, variant);
    node.sh(`
      ${variant} -t nat -D FLANNEL-POSTRTG 1
      ${variant} -t nat -A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 -m comment --comment "flanneld masq" -j RETURN
      ${variant} -t nat -A POSTROUTING -d 192.168.0.0/16 -j ACCEPT
      ${variant} -A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD
      ${variant} -A FORWARD -j FLANNEL-FWD
      ${variant} -I FORWARD -i eth0 -j FLANNEL-FWD`);
    const postrouting = node.must([variant, "-t", "nat", "-S", "POSTROUTING"]);
    await start(node, variant);
    expect(rulesIn(node, variant)).toEqual(
      upstreamRules(node, variant).toSpliced(1, 0, "-A FORWARD -i eth0 -j FLANNEL-FWD"),
    );
    expect(node.must([variant, "-t", "nat", "-S", "POSTROUTING"])).toBe(postrouting);
  });

  test("an unwanted chain that the administrator still jumps to is emptied", async () => {
    const node = await nodeFor(variant);
    writeUpstreamRules(node, node, variant);
    node.sh(`${variant} -t nat -N MINE; ${variant} -t nat -A MINE -j FLANNEL-POSTRTG`);
    await start(node, variant, { args: ["--ip-masq=false"] });
    expect(rulesIn(node, variant).filter((line) => line.includes("POSTRTG"))).toEqual([
      ":FLANNEL-POSTRTG -",
      "-A MINE -j FLANNEL-POSTRTG",
    ]);
  });
});

test.for([
  ["iptables-nft", "true"],
  ["iptables-nft", "iptables-legacy -L; iptables-legacy -t nat -L"],
  ["iptables-nft", "iptables-nft -A INPUT -j ACCEPT; iptables-legacy -A INPUT -j ACCEPT"],
  ["iptables-legacy", "iptables-legacy -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE"],
  ["iptables-legacy", "iptables-nft -A INPUT -j ACCEPT; iptables-legacy -P FORWARD DROP"],
  ["iptables-legacy", "iptables-nft -A INPUT -j ACCEPT; iptables-legacy -N FLANNEL-FWD"],
  ["iptables-legacy", "iptables-nft -P FORWARD DROP; ip6tables-legacy -t mangle -N KUBE-PROXY-CANARY"],
])("it chooses %s after: %s", async ([variant, script]) => {
  const node = await lan.addNode();
  node.sh(script);
  await start(node, "iptables-nft");
  expect(modesWithRules(node)).toEqual([variant]);
});

test("beside tables of iptables-legacy, a kubelet on iptables-nft spares every later program", async () => {
  const node = await nodeFor("iptables-nft");
  node.sh("for table in filter nat mangle; do iptables-legacy -t $table -L; done");
  const daemon = await start(node, "iptables-nft");
  const atStart = programsRun(node);
  const syncs = daemon.syncs;
  node.sh(`echo pi 172.31.0.1 10.244.101.0/24 fd00:31::1 fd00:10:244:101::/64 >>${NODES_FILE}`);
  await daemon.logs("sync ends", syncs + 1);
  expect(programsRun(node)).toEqual(atStart);
});

test("it warns of iptables-legacy that it has no program to read", async () => {
  const node = await lan.addNode();
  dropForwarded(node, "iptables-legacy");
  // The machine's own programs would be found in the usual directories.
  node.sh('for directory in /usr/sbin /sbin; do mount -n -t tmpfs tmpfs "$directory"; done');
  const daemon = await start(node, "iptables-nft", { env: { PATH: "/nowhere" } });
  await daemon.logs("put iptables-legacy-save and -restore on flanneld's PATH");
});

test.runIf(UPSTREAM_DAEMON).for(VARIANTS)(
  "in %s, we and upstream's flanneld take over each other's rules",
  async (variant) => {
    const node = await nodeFor(variant);
    const { pod } = addPod(node);
    dropForwarded(node, variant);
    for (const suffix of ["", "-restore"])
      node.write(`/run/upstream/iptables${suffix}`, `#!/bin/sh\nexec ${findProgram(variant + suffix)} "$@"\n`, 0o755);
    const network = await (await startEtcd(lan)).network(ALLOC);
    await network.put(node.subnet.replace("/", "-"), { PublicIP: node.address });
    const stock = { args: ["--ip-masq"], env: { PATH: imagePath(node) } };
    const runUpstream = async () => {
      const daemon = startFlanneld(node, network.store, stock, {
        binary: UPSTREAM_DAEMON,
        env: { PATH: `/run/upstream:${TOOLS_PATH}` },
      });
      await daemon.logs("bootstrap done", 2);
      await daemon.stop("SIGKILL");
      return rulesIn(node, variant);
    };
    const runOurs = async () => {
      const daemon = startFlanneld(node, network.store, stock);
      await daemon.ready();
      await daemon.stop();
    };

    const theirs = await runUpstream();
    const before = handles(node);
    await runOurs();
    expect([rulesIn(node, variant), handles(node), restores(node)]).toEqual([theirs, before, []]);
    expect(seenAs(pod, [OUTSIDE[0]])).toEqual([node.address]);

    flush(node, variant);
    await runOurs();
    expect(rulesIn(node, variant)).not.toEqual([]);
    expect(await runUpstream()).toEqual(theirs);
  },
);
