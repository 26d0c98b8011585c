// Random damage to node 1 of a rig, as shell commands with those that undo it. Some of it is harmless.
import { familiesOf, V4 } from "../../../testbed/flanneld.ts";
import { links } from "../../support/index.ts";
import type { Random } from "../../support/random.ts";
import { INTERNET } from "../cluster.ts";
import { type Family, matchesFor } from "./matches.ts";
import { HOST_PORT, type Rig } from "./rig.ts";

export interface Damage {
  apply: string;
  /** Runs before `restoreScript`, and may fail. */
  undo: string;
}

/** What one piece of damage is aimed at. */
interface Aim {
  random: Random;
  family: Family;
  /** "ip -4" or "ip -6" */
  ip: string;
  hasTunnel: boolean;
  pod: { name: string; address: string; veth: string };
  /** A number for the tables and files that it makes. */
  id: number;
}

const damage = (apply: string, undo = ":"): Damage => ({ apply, undo });

function linkDamage({ random, family, hasTunnel, pod }: Aim): Damage {
  const link = random.pick(["cni0", "eth0", pod.veth, ...(hasTunnel ? [family.tunnel] : [])]);
  return random.pick([
    damage(`ip link set ${link} down`),
    damage(`ip link set ${link} down; ip link set ${link} up`),
    damage(`ip link set ${pod.veth} nomaster`),
    damage(`ip -n ${pod.name} link set eth0 down`),
    damage(`bridge link set dev ${pod.veth} state 0`, `bridge link set dev ${pod.veth} state 3`),
    damage(`bridge link set dev ${pod.veth} isolated on`, `bridge link set dev ${pod.veth} isolated off`),
    damage(`ip link add other type bridge; ip link set ${pod.veth} master other`, "ip link del other"),
    ...(hasTunnel ? [damage(`ip link del ${family.tunnel}`)] : []),
  ]);
}

function addressDamage({ random, family, ip, hasTunnel, pod }: Aim): Damage {
  const { podAddress, nodeAddress, length, flags } = family;
  const stray = `${random.pick([pod.address, podAddress(2, 2), podAddress(9, 9), nodeAddress(77)])} dev lo`;
  return random.pick([
    damage(`${ip} address del ${podAddress(1, 1)}/${length} dev cni0`),
    damage(`${ip} address del ${nodeAddress(1)}/${length} dev eth0`),
    damage(`${ip} -n ${pod.name} address del ${pod.address}/${length} dev eth0`),
    damage(`${ip} address add ${stray} ${flags}`, `${ip} address del ${stray}`),
    ...(hasTunnel ? [damage(`${ip} address flush dev ${family.tunnel} scope global`)] : []),
  ]);
}

function destinations({ family, pod }: Aim) {
  const { podAddress, nodeAddress, length, network } = family;
  const subnets = [1, 2, 7].map((n) => `${podAddress(n, 0)}/${length}`);
  return [
    ...subnets,
    network,
    pod.address,
    podAddress(2, 2),
    nodeAddress(2),
    family === V4 ? INTERNET.v4 : INTERNET.v6,
  ];
}

function routeDamage(aim: Aim): Damage {
  const { random, family, ip, pod } = aim;
  const { podAddress, nodeAddress, length } = family;
  const to = random.pick(destinations(aim));
  const route = random.pick([
    `blackhole ${to}`,
    `unreachable ${to}`,
    `${to} via ${nodeAddress(254)}`,
    `${to} dev cni0`,
  ]);
  const added = damage(`${ip} route replace ${route} proto static`, `${ip} route flush proto static`);
  return random.pick([
    added,
    added,
    added,
    damage(`${ip} route del ${podAddress(random.pick([1, 2]), 0)}/${length}`),
    damage(`${ip} route del default`),
    damage(`${ip} -n ${pod.name} route del default`),
    damage(`${ip} -n ${pod.name} route add blackhole ${to}`, `${ip} -n ${pod.name} route del blackhole ${to}`),
  ]);
}

function policyRuleDamage(aim: Aim): Damage {
  const { random, family, ip, id } = aim;
  const place = random.pick(destinations(aim));
  const selector = random.pick([`from ${place}`, `to ${place}`, "iif cni0", "iif eth0", "fwmark 0x10"]);
  const action = random.pick(["blackhole", "prohibit", `table ${100 + id}`, `table ${100 + id}`]);
  const content = random.pick([
    `default via ${family.nodeAddress(254)}`,
    "unreachable default",
    `throw ${family.network}`,
  ]);
  const priority = random.pick([100, 100, 40000]) + id;
  return damage(
    `${ip} route add ${content} table ${100 + id}; ${ip} rule add priority ${priority} ${selector} ${action}`,
    `${ip} rule del priority ${priority}; ${ip} route flush table ${100 + id}`,
  );
}

const WRONG_MAC = "02:00:00:00:ba:ad";

function neighbourDamage({ random, family, ip, hasTunnel, pod }: Aim): Damage {
  const { podAddress, nodeAddress, tunnel } = family;
  const pinned = (where: string, entry: string) =>
    damage(`${where} neighbour replace ${entry} lladdr ${WRONG_MAC} nud permanent`, `${where} neighbour del ${entry}`);
  const peer = `${podAddress(2, 0)} dev ${tunnel}`;
  return random.pick([
    pinned(ip, `${pod.address} dev cni0`),
    pinned(ip, `${podAddress(1, 77)} dev cni0`),
    pinned(`${ip} -n ${pod.name}`, `${podAddress(1, 1)} dev eth0`),
    // A wrong MAC for another machine looks like any other from here. One that is pinned for a stranger does no harm.
    pinned(ip, `${nodeAddress(77)} dev eth0`),
    ...(hasTunnel ? [pinned(ip, peer), damage(`${ip} neighbour del ${peer}`)] : []),
  ]);
}

function fdbDamage({ random, family, hasTunnel }: Aim): Damage {
  const { mac, tunnel, nodeAddress } = family;
  const stale = `${WRONG_MAC} dev ${tunnel} dst ${nodeAddress(77)} self`;
  if (!hasTunnel)
    return damage(`bridge fdb add ${WRONG_MAC} dev cni0 self`, `bridge fdb del ${WRONG_MAC} dev cni0 self`);
  return random.pick([
    damage(`bridge fdb del ${mac(2)} dev ${tunnel} self`),
    damage(`bridge fdb replace ${mac(2)} dev ${tunnel} dst ${nodeAddress(1)} self permanent`),
    damage(`bridge fdb add ${stale} permanent`, `bridge fdb del ${stale}`),
  ]);
}

function sysctlDamage({ random, family, hasTunnel, id }: Aim): Damage {
  const link = random.pick(["cni0", "eth0", ...(hasTunnel ? [family.tunnel] : [])]);
  const settings =
    family === V4
      ? [
          "ipv4/ip_forward 0",
          `ipv4/conf/${link}/forwarding 0`,
          "ipv4/conf/all/rp_filter 1",
          `ipv4/conf/${link}/rp_filter 2`,
          "ipv4/icmp_echo_ignore_all 1",
          `ipv4/conf/${link}/arp_ignore 1`,
        ]
      : ["ipv6/conf/all/forwarding 0", `ipv6/conf/${link}/disable_ipv6 1`, `ipv6/conf/${link}/forwarding 0`];
  const [name, value] = random
    .pick([...settings, `bridge/bridge-nf-call-ip${family === V4 ? "" : 6}tables 0`])
    .split(" ");
  const file = `/proc/sys/net/${name}`;
  return damage(`cat ${file} >/run/was-${id}; echo ${value} >${file}`, `cat /run/was-${id} >${file}`);
}

const PLACES = [
  { table: "filter", hook: "input", priority: 0 },
  { table: "filter", hook: "forward", priority: 0 },
  { table: "filter", hook: "forward", priority: 0 },
  { table: "filter", hook: "output", priority: 0 },
  { table: "raw", hook: "prerouting", priority: -300 },
  { table: "mangle", hook: "prerouting", priority: -150 },
  { table: "mangle", hook: "postrouting", priority: -150 },
];

/** Up to two matches that the hook allows. iptables takes each of its basic options once. */
function conditions({ random, family }: Aim, hook: string, program: "iptables" | "nft") {
  const known = { in: !["output", "postrouting"].includes(hook), out: hook === "forward" || hook === "postrouting" };
  const usable = matchesFor(family).filter((match) => match[program] && (!match.needs || known[match.needs]));
  const [first, second] = [random.pick(usable), random.pick(usable)];
  const subjects = (match: typeof first) => match.iptables?.match(/(?<!\S)-[sdiop]\b|--cto/g) ?? ["-p"];
  const isSingle = random.oneIn(2) || subjects(first).some((subject) => subjects(second).includes(subject));
  return isSingle ? first[program] : `${first[program]} ${second[program]}`;
}

function iptablesDamage(aim: Aim): Damage {
  const { random, family, id } = aim;
  const program = `ip${family === V4 ? "" : 6}tables-${random.pick(["nft", "legacy"])}`;
  const { table, hook } = random.pick(PLACES);
  const chain = hook.toUpperCase();
  const rule = (where: string, target: string) => `${where} ${conditions(aim, hook, "iptables")} ${target}`;
  const refusal = table === "filter" && random.oneIn(2) ? "-j REJECT" : "-j DROP";
  const [inTable, ...commands] = random.pick([
    [table, rule(`-I ${chain}`, refusal)],
    [table, rule(`-I ${chain}`, refusal)],
    [table, rule(`-A ${chain}`, refusal)],
    [table, `-P ${chain} DROP`, ...[1, 2, 3].map(() => rule(`-A ${chain}`, "-j ACCEPT"))],
    [
      table,
      `-N own${id}`,
      rule(`-A own${id}`, "-j RETURN"),
      rule(`-A own${id}`, refusal),
      rule(`-I ${chain}`, `${random.pick(["-j", "-g"])} own${id}`),
    ],
    [table, `-I ${chain} -m mark --mark 0x10/0x10 ${refusal}`, rule(`-I ${chain}`, "-j MARK --set-xmark 0x10/0x10")],
    random.pick([
      ["nat", "-F"],
      ["nat", "-F PREROUTING"],
      ["nat", `-I PREROUTING -s ${aim.pod.address} -j ACCEPT`],
      ["nat", `-I POSTROUTING -s ${family.network} -j MASQUERADE`],
      ["nat", `-I POSTROUTING -s ${aim.pod.address} -j ACCEPT`],
      ["nat", `-I POSTROUTING -o eth0 -s ${family.network} -j SNAT --to-source ${family.nodeAddress(1)}`],
      ["nat", `-I PREROUTING -p tcp --dport ${HOST_PORT} -j DNAT --to-destination ${family.podAddress(1, 77)}`],
      ["raw", `-I PREROUTING -s ${aim.pod.address} -j CT --notrack`],
    ]),
  ]);
  const run = `${program} -t ${inTable}`;
  return damage(
    [
      `${run} -Z`,
      `${program}-save -t ${inTable} >/run/was-${id}`,
      ...commands.map((command) => `${run} ${command}`),
    ].join("\n"),
    `${program}-restore </run/was-${id}`,
  );
}

function nftablesDamage(aim: Aim): Damage {
  const { random, family, id, pod } = aim;
  const { hook, priority } = random.pick(PLACES);
  const ip = family === V4 ? "ip" : "ip6";
  const rule = (verdict: string) => `${conditions(aim, hook, "nft")} ${verdict};`;
  const refusal = ["input", "forward"].includes(hook) && random.oneIn(2) ? "reject" : "drop";
  const base = `chain base { type filter hook ${hook} priority ${priority + random.pick([-10, 5])};`;
  const table = random.pick(["inet", ip]);
  const [tableFamily, body] = random.pick([
    [table, `${base} ${rule(refusal)} }`],
    [table, `${base} ${rule(refusal)} }`],
    [table, `${base} policy drop; ${rule("accept")} ${rule("accept")} ${rule("accept")} }`],
    [
      table,
      `chain own { ${rule("return")} ${rule(refusal)} }; ${base} ${rule(`${random.pick(["jump", "goto"])} own`)} }`,
    ],
    [table, `${base} ${rule("meta mark set meta mark | 0x10")} meta mark & 0x10 != 0 ${refusal}; }`],
    [
      table,
      `chain own { ${rule(refusal)} }; ${base} ${ip} saddr vmap { ${pod.address} : jump own, ${family.podAddress(2, 0)}/${family.length} : drop }; }`,
    ],
    [
      table,
      `set barred { type ipv${family.version}_addr; flags interval; elements = { ${random.pick(destinations(aim))} }; }; ${base} ${ip} daddr @barred ${refusal}; }`,
    ],
    [
      "bridge",
      `chain base { type filter hook ${hook} priority 0; ${ip} ${random.pick(["saddr", "daddr"])} ${pod.address} tcp dport { 443, 8080 } drop; }`,
    ],
  ]);
  const name = `${tableFamily} damage${id}`;
  if (random.oneIn(40)) return damage("nft flush ruleset");
  return damage(`nft 'table ${name} { ${body}; }'`, `nft delete table ${name}`);
}

const KINDS = [linkDamage, addressDamage, routeDamage, policyRuleDamage, neighbourDamage, fdbDamage, sysctlDamage];
const FIREWALL_KINDS = [iptablesDamage, iptablesDamage, iptablesDamage, nftablesDamage, nftablesDamage];

/** Take one while the rig is sound. */
export function damagerOf(rig: Rig) {
  const families = familiesOf(rig.flanneld);
  const hostLinks = links(rig.one);
  const veths = rig.pods.map((pod) => {
    const index = links(pod).find((link) => link.ifname === "eth0").link_index;
    return hostLinks.find((link) => link.ifindex === index).ifname;
  });

  const ofFamily = ({ podAddress, nodeAddress, length, flags }: Family, onNode: boolean, pod = 0) =>
    onNode
      ? [
          `address replace ${nodeAddress(1)}/${length} dev eth0 ${flags}`,
          `route replace default via ${nodeAddress(254)}`,
          // Only a new address brings its subnet's route back.
          `address del ${podAddress(1, 1)}/${length} dev cni0`,
          `address add ${podAddress(1, 1)}/${length} dev cni0 ${flags}`,
        ]
      : [
          `address replace ${podAddress(1, 2 + pod)}/${length} dev eth0 ${flags}`,
          `route replace default via ${podAddress(1, 1)}`,
        ];
  const batch = (ip: string, lines: string[]) => `${ip} -force -batch - <<END\n${lines.join("\n")}\nEND`;
  const restoreScript = [
    batch("ip", [
      ...veths.flatMap((veth) => [`link set ${veth} master cni0 up`, `link set ${veth} type bridge_slave hairpin on`]),
      "link set eth0 up",
      "link set cni0 up",
      ...families.flatMap((family) => ofFamily(family, true)),
    ]),
    ...rig.pods.map((pod, i) =>
      batch(`ip -n ${pod.name}`, ["link set eth0 up", ...families.flatMap((family) => ofFamily(family, false, i))]),
    ),
  ].join("\n");

  return {
    /** One piece of damage, less often two or three. */
    choose(random: Random): Damage[] {
      return Array.from({ length: random.pick([1, 1, 1, 2, 2, 3]) }, (_, id) => {
        const family = random.pick(families);
        const i = random.below(2);
        const pod = { name: rig.pods[i].name, address: family.podAddress(1, 2 + i), veth: veths[i] };
        const aim = {
          random,
          family,
          ip: `ip -${family.version}`,
          hasTunnel: rig.flanneld.backend === "vxlan",
          pod,
          id,
        };
        return random.pick([...KINDS, ...FIREWALL_KINDS])(aim);
      });
    },

    /** Returns whether all of it could be done. One piece may take away what another is aimed at. */
    apply: (pieces: Damage[]) => rig.one.run(["sh", "-ec", pieces.map((piece) => piece.apply).join("\n")]).status === 0,

    undo(pieces: Damage[]) {
      const undoing = pieces.map((piece) => piece.undo).reverse();
      rig.one.run(["sh", "-c", [...undoing, "rm -f /run/was-*", restoreScript].join("\n")]);
      rig.one.restartFlanneld();
    },
  };
}
