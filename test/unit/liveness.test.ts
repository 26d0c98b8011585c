// The kernel cannot be made to interrupt a dump at will, so here the judge is handed its evidence.
import { expect, test } from "vitest";
import { parseAddress } from "../../src/ip/address.ts";
import { noAddressesInUse } from "../fuzz/probe/stand-ins.ts";
import { LeaseFiles } from "../../src/ipam/store/lease-files.ts";
import { LeaseJudge } from "../../src/ipam/liveness.ts";
import { writeRecord } from "../../src/ipam/store/records.ts";
import { bootId, ownNamespaceInode } from "../../src/sys/namespace.ts";
import { scratchDirectory } from "./support/scratch.ts";

test.for(["ours", "upstream's"])("a lease that is %s is dead only if the list of links was whole", (author) => {
  using scratch = scratchDirectory();
  const files = new LeaseFiles(scratch.path, "net");
  using _lock = files.lock();
  const owner = { network: "net", containerId: "gone", ifName: "eth0" };
  const address = parseAddress("10.1.0.2")!;
  const leases = [{ address, identity: files.create(address, owner) }];
  if (author === "ours") {
    const place = { bootId: bootId(), hostNamespace: ownNamespaceInode(), hostName: "", vethIndex: 7 };
    writeRecord(files, { kind: "bridge", owner, pod: "", ...place, leases });
  }
  const verdict = (isComplete: boolean) =>
    new LeaseJudge(files, [], { ...noAddressesInUse(), isComplete }, () => false).stateOf(files.read(address)!);
  expect([verdict(true), verdict(false)]).toEqual(["dead", "unknown"]);
});
