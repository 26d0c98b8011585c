// Valid rules and stored host ports for mutation to start from, and rules that are well framed but odd inside.
import { attachmentTag } from "../../../src/cni/attachment.ts";
import { parsePrefix } from "../../../src/ip/prefix.ts";
import { Request } from "../../../src/netlink/codec.ts";
import * as abi from "../../../src/netlink/nftables/abi.ts";
import { addData } from "../../../src/netlink/nftables/expressions.ts";
import { ipTable } from "../../../src/netlink/nftables/table.ts";
import { jumpRules, sharedRules, translationRules } from "../../../src/rules/host-ports/layout.ts";
import type { Publication } from "../../../src/rules/host-ports/publication.ts";
import { encodeForIptables, encodeNatively } from "../../../src/rules/writer/encode.ts";
import { bootId, ownNamespaceInode } from "../../../src/sys/namespace.ts";
import * as RECORDS from "../../healing/host-port-records.ts";
import type { Random } from "../../support/random.ts";
import { probedOwner } from "../probe/files.ts";

const ADDRESSES = ["10.1.0.2/24", "fd00::2/64"].map((text) => parsePrefix(text)!);

const PUBLICATION: Publication = {
  owner: probedOwner(),
  addresses: ADDRESSES,
  vethIndex: 2,
  options: {
    masquerade: "local",
    markBit: 13,
    markChain: "",
    backend: "automatic",
    conditionsV4: [],
    conditionsV6: [],
  },
  mappings: [
    { protocol: 6, hostIP: undefined, hostPort: 8080, containerPort: 80, count: 1 },
    { protocol: 17, hostIP: ADDRESSES[0].address, hostPort: 5000, containerPort: 5000, count: 10 },
    { protocol: 132, hostIP: undefined, hostPort: 9, containerPort: 9, count: 1 },
  ],
};

function rulesFor(address: (typeof ADDRESSES)[number], backend: "iptables-nft" | "nftables") {
  const jumps = jumpRules(PUBLICATION, address.address.family, backend);
  return [...sharedRules(PUBLICATION.options), ...jumps, ...translationRules(PUBLICATION, address)];
}

export function nftRules(): Buffer[] {
  return ADDRESSES.flatMap((address) =>
    (["iptables-nft", "nftables"] as const).flatMap((backend) => {
      const { family } = address.address;
      const encode = backend === "nftables" ? encodeNatively : encodeForIptables;
      return rulesFor(address, backend).map((rule) =>
        ipTable(family, "nat")
          .appendRule(rule.chain, "", (body) => encode(body, rule, family))
          .encode(1),
      );
    }),
  );
}

export function iptablesLines(): string[] {
  return [
    ...ADDRESSES.flatMap((address) => rulesFor(address, "iptables-nft").map((rule) => rule.text())),
    String.raw`POSTROUTING ! -d 224.0.0.0/4 -i veth+ -m comment --comment "a \"b\" \\ -j X" -j MASQUERADE --random-fully`,
    "KUBE-SEP -p udp -m udp ! --sport 1:65535 -m statistic --mode random -j DNAT --to-destination 10.1.0.2:80-90/5",
  ];
}

export function hostPortRecords(): string[] {
  const facts = { boot: bootId(), hostNamespace: ownNamespaceInode(), veth: 3, addedAt: 1798178333396 };
  const { network, containerId } = probedOwner();
  return [RECORDS.version1, RECORDS.version2, RECORDS.version2WithOptions].map((sample) =>
    sample(facts).replace('"cbr0"', `"${network}"`).replace(RECORDS.ID, containerId),
  );
}

export function oldElements(): Buffer[] {
  const comment = `${attachmentTag(probedOwner())} 54f8385aba veth01234567 net eth0 pod`;
  const element = (key: string, address: string, marking: string) => {
    const fields = [key, address, "0050"].map((hex) => Buffer.from(hex, "hex").toString("latin1"));
    return Buffer.from([comment, ...fields, marking].join("|"), "latin1");
  };
  return [
    element("060000001f900000", "0a010002", "13-10.1.0.0/24"),
    element("7f0000011100000000350000", "0a010002", "5-all"),
    element("060000001f900000", "fd000000000000000000000000000002", "13-fd00__/64"),
  ];
}

const EXTENSIONS = ["comment", "tcp", "udp", "sctp", "multiport", "mark", "addrtype", "MARK", "DNAT", "MASQUERADE"];
const SIZES = [0, 1, 2, 3, 4, 6, 8, 16, 24, 32, 37, 48, 64];

/** A rule that a kernel could list: its expressions are of the kinds that we read, with values of any size. */
export function oddRule(random: Random): Buffer {
  const request = new Request(abi.NFT_MSG_NEWRULE, 0, Buffer.alloc(4));
  const value = () => Buffer.from(Array.from({ length: random.pick(SIZES) }, () => random.pick([0, 0, 1, 2, 15, 255])));
  const data = (type: number) => addData(request, type, value());
  const extension = () => {
    request.string(abi.NFTA_MATCH_NAME, random.pick(EXTENSIONS));
    request.u32be(abi.NFTA_MATCH_REV, random.below(3));
    request.bytes(abi.NFTA_MATCH_INFO, value());
  };
  const kinds: Record<string, () => void> = {
    match: extension,
    target: extension,
    payload() {
      request.u32be(abi.NFTA_PAYLOAD_BASE, 1 + random.below(2));
      request.u32be(abi.NFTA_PAYLOAD_OFFSET, random.pick([2, 8, 9, 12, 16, 24]));
    },
    meta() {
      request.u32be(abi.NFTA_META_KEY, random.pick([abi.NFT_META_MARK, abi.NFT_META_L4PROTO, abi.NFT_META_IIFNAME]));
      if (random.oneIn(3)) request.u32be(abi.NFTA_META_SREG, 1);
    },
    fib: () => request.u32be(abi.NFTA_FIB_FLAGS, 1 + random.below(2)),
    bitwise: () => [abi.NFTA_BITWISE_MASK, abi.NFTA_BITWISE_XOR].forEach(data),
    cmp() {
      request.u32be(abi.NFTA_CMP_OP, random.pick([0, 0, 0, 1, 3, 5]));
      data(abi.NFTA_CMP_DATA);
    },
    range: () => [abi.NFTA_RANGE_FROM_DATA, abi.NFTA_RANGE_TO_DATA].forEach(data),
    immediate: () => data(abi.NFTA_IMMEDIATE_DATA),
    nat: () => request.u32be(abi.NFTA_NAT_TYPE, random.below(2)),
    lookup: () => request.string(abi.NFTA_LOOKUP_SET, "multiport"),
  };
  request.nested(abi.NFTA_RULE_EXPRESSIONS, () => {
    for (let count = 1 + random.below(10); count > 0; count--) {
      const kind = random.oneIn(4) ? "cmp" : random.pick(Object.keys(kinds));
      request.nested(abi.NFTA_LIST_ELEM, () => {
        request.string(abi.NFTA_EXPR_NAME, kind);
        request.nested(abi.NFTA_EXPR_DATA, kinds[kind]);
      });
    }
  });
  return request.encode(1);
}
