// The numbers that we copied from the kernel and libc, against the headers that define them.
import { spawnSync } from "node:child_process";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CHECKOUT } from "../../scripts/lib/paths.ts";

const HEADERS =
  `limits.h errno.h fcntl.h poll.h sched.h signal.h netinet/in.h netinet/tcp.h sys/wait.h sys/file.h sys/ioctl.h sys/prctl.h sys/socket.h
  linux/if.h linux/if_addr.h linux/if_bridge.h linux/if_link.h linux/ip.h linux/net_namespace.h linux/netlink.h linux/nsfs.h
  linux/fib_rules.h linux/if_tunnel.h linux/neighbour.h
  linux/if_ether.h linux/pkt_cls.h linux/pkt_sched.h linux/tc_act/tc_mirred.h
  linux/genetlink.h linux/sock_diag.h linux/wireguard.h
  linux/rtnetlink.h linux/veth.h linux/netfilter.h linux/netfilter_bridge.h linux/netfilter/nfnetlink.h
  linux/netfilter/nfnetlink_conntrack.h linux/netfilter/nf_conntrack_common.h
  linux/netfilter/nf_tables.h linux/netfilter/nf_tables_compat.h
  linux/netfilter_ipv4.h linux/netfilter/nf_nat.h linux/netfilter/ipset/ip_set.h`.split(/\s+/);

const KERNEL_NAME =
  /^((?!END$)E[A-Z]+|POLLIN|(O|PR)_[A-Z_]+|SIG[A-Z]+|(AF|BRIDGE_VLAN|CLONE|IF[A-Z]*|IPPROTO|IPSET|LOCK_(?=EX|NB)|MSG|NDA|NETLINK|NETNSA|NTF|NUD|NF[A-Z]*|NL[A-Z]+|NS|RT[A-Z]*|SOCK|SOL|TC|VETH)_?\w+)$/;

/** Those of IP sockets and of generic netlink. */
const SOCKET_NAME =
  /^(POLLOUT|WNOHANG|SIG_SETMASK|(TCP|SO|IP|IPV6(?!_MIN_MTU)|GENL|CTRL|WG[A-Z]*)_\w+(?<!_SIZE|_OFFSET))$/;

/** Names of our own, and the C expression that each stands for. */
const OWN_NAMES = {
  IFINFOMSG_SIZE: "sizeof(struct ifinfomsg)",
  IFADDRMSG_SIZE: "sizeof(struct ifaddrmsg)",
  RTMSG_SIZE: "sizeof(struct rtmsg)",
  NDMSG_SIZE: "sizeof(struct ndmsg)",
  RTNEXTHOP_SIZE: "sizeof(struct rtnexthop)",
  NFGENMSG_SIZE: "sizeof(struct nfgenmsg)",
  TCMSG_SIZE: "sizeof(struct tcmsg)",
  TC_TBF_QOPT_SIZE: "sizeof(struct tc_tbf_qopt)",
  TC_U32_SEL_SIZE: "sizeof(struct tc_u32_sel)",
  TC_U32_KEY_SIZE: "sizeof(struct tc_u32_key)",
  TC_MIRRED_SIZE: "sizeof(struct tc_mirred)",
  IFNAME_MAX: "IFNAMSIZ - 1",
  NLA_TYPE_MASK: "(__u16)NLA_TYPE_MASK",
};

/** Read from the source, since not all of them are exported. */
function constantsIn(file: string) {
  const source = readFileSync(join(CHECKOUT, file), "utf8");
  const declared = [...source.matchAll(/^(?:export )?const (\w+) = (-?\w+);/gm)].map(([, name, value]) => [
    name,
    value,
  ]);
  const errnoRows = [...source.matchAll(/row\((\w+), "(E\w+)"/g)].map(([, value, name]) => [
    name,
    declared.find(([known]) => known === value)?.[1] ?? value,
  ]);
  const isChecked = (name: string) => file.endsWith("abi.ts") || KERNEL_NAME.test(name) || SOCKET_NAME.test(name);
  return [...declared, ...errnoRows].filter(([name]) => isChecked(name));
}

function compilerComplaints(constants: string[][]) {
  const program = [
    ...HEADERS.map((header) => `#include <${header}>`),
    ...constants.map(([name, value]) => `_Static_assert((${OWN_NAMES[name] ?? name}) == ${value}, "${name}");`),
  ];
  const gcc = spawnSync("gcc", ["-D_GNU_SOURCE", "-fsyntax-only", "-xc", "-"], { input: program.join("\n") });
  if (gcc.error) throw gcc.error;
  return gcc.stderr.toString();
}

test("every constant under a kernel or libc name has the value in the headers", () => {
  const constants = globSync("src/**/*.ts", { cwd: CHECKOUT }).flatMap(constantsIn);
  expect(constants.map(([name]) => name)).toEqual(
    expect.arrayContaining(["IFLA_MTU", "NFT_JUMP", "NLM_F_ACK", "NLMSG_DONE", "SOL_NETLINK", "ENOSPC", "RTMSG_SIZE"]),
  );
  expect(constants).toContainEqual(["IPSET_CMD_LIST", "7"]);
  expect(constants).toContainEqual(["RTPROT_RA", "9"]);
  expect(compilerComplaints(constants)).toBe("");
});

test("a wrong value would be noticed", () => {
  expect(compilerComplaints([["IFLA_MTU", "5"]])).toContain("IFLA_MTU");
});
