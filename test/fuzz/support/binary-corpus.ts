// Valid datagrams and state files for mutation to start from.
import { readFileSync } from "node:fs";
import { parseNetConf } from "../probe/stand-ins.ts";
import { plainRoute } from "../../../src/ip/route.ts";
import { encodeEntry } from "../../../src/attachments/saved-configs/entries.ts";
import { Prefix } from "../../../src/ip/prefix.ts";
import { checksum, PAGE_SIZE } from "../../../src/ipam/index/hash-file.ts";
import { LeaseFiles } from "../../../src/ipam/store/lease-files.ts";
import { LeaseIndex } from "../../../src/ipam/index/lease-index.ts";
import { writeRecord } from "../../../src/ipam/store/records.ts";
import { newAddress } from "../../../src/netlink/route/address.ts";
import { configurePort, newBridge, newVeth } from "../../../src/netlink/route/link-requests.ts";
import { Table } from "../../../src/netlink/nftables/table.ts";
import { newRoute } from "../../../src/netlink/route/route.ts";
import { RTA_GATEWAY, RTA_MULTIPATH } from "../../../src/netlink/route/abi.ts";
import { openFile } from "../../../src/sys/file.ts";
import { scratchDirectory } from "../../unit/support/scratch.ts";
import { attribute, done, int32, status } from "../../unit/support/scripted-kernel.ts";
import { probedAddress, probedDirectory, probedOwner } from "../probe/files.ts";

/** The kernel describes an object in the same form as the request that made it. */
export function datagrams(): Buffer[] {
  const link = { name: "veth01234567", mac: "fe:01:02:03:04:05", mtu: 1450 };
  const address = probedAddress(2);
  const route = () => newRoute(2, plainRoute(new Prefix(probedAddress(0), 16), undefined), address);
  const multipath = route();
  const hop = Buffer.concat([int32(16), int32(2), attribute(RTA_GATEWAY, address.bytes)]);
  multipath.bytes(RTA_MULTIPATH, Buffer.concat([hop, hop]));
  const table = new Table(2, "flannelette");
  const requests = [
    ...[newBridge(link, true), newVeth(link, 3, link, 4), configurePort(2, "an alias é", true, true)],
    ...[newAddress(2, new Prefix(address, 24), false), route(), multipath],
    table.ensureAddressSet("pods", 4),
    table.createElement("pods", { key: address.bytes, comment: "a comment" }),
    table.appendRule("chain", "a comment", (rule) => {
      rule.matchInputName(link.name);
      rule.jump("next");
    }),
  ];
  const messages = requests.map((request) => request.encode(1));
  return [...messages, Buffer.concat([messages[3], messages[4], done(1)]), status(1, 22, "an explanation")];
}

/** Gives an index valid checksums and the probe's directory, so that damage to its pages is read. */
export function resealed(index: Buffer): Buffer {
  const copy = Buffer.from(index);
  if (copy.length < PAGE_SIZE) return copy;
  copy.writeUInt32LE(0, 28); // the generation
  copy.writeUInt32LE(probedDirectory().modifiedMs / 1000, 32);
  copy.writeDoubleLE(probedDirectory().inode, 36);
  copy.writeDoubleLE(probedDirectory().changedMs, 100);
  copy.writeUInt32LE(checksum(copy.subarray(0, 100), 0), 0);
  for (let number = 0; (number + 2) * PAGE_SIZE <= copy.length; number++) {
    const page = copy.subarray((number + 1) * PAGE_SIZE, (number + 2) * PAGE_SIZE);
    const used = Math.max(Math.ceil(page.readUInt16LE(4) / 4) * 4, 8);
    page.writeUInt32LE(checksum(page.subarray(0, used), Math.imul(number, 0x85ebca6b)), 0);
  }
  return copy;
}

export function indexes(): Buffer[] {
  return [8, 60].map((leases) => {
    using scratch = scratchDirectory();
    using index = new LeaseIndex(`${scratch.path}/index`);
    using directory = openFile(scratch.path, "read");
    index.refill(0, () => {});
    for (let host = 0; host < leases; host++) index.add(probedAddress(host), probedOwner(), host);
    index.save(directory);
    index.noteCreating(probedAddress(leases));
    return resealed(readFileSync(`${scratch.path}/index`));
  });
}

export function stateFiles(): Buffer[] {
  using scratch = scratchDirectory();
  const files = new LeaseFiles(scratch.path, "net");
  const owner = probedOwner();
  const leases = [{ address: probedAddress(2), identity: "1@2" }];
  writeRecord(files, {
    kind: "bridge",
    owner,
    pod: "a/b",
    bootId: "boot",
    hostNamespace: 1,
    hostName: "node",
    vethIndex: 2,
    leases,
  });
  const entry = encodeEntry(owner, parseNetConf(Buffer.from('{"name":"net","type":"bridge"}')));
  const record = readFileSync(`${files.ownPath}/attachments/pod:eth0`);
  return [record, Buffer.concat([entry, entry]), Buffer.from("pod\r\neth0"), Buffer.from("10.1.0.2")];
}
