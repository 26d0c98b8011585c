// Runs many cases in one process, so that the compiled parsers can be compared with the same source on Node.
// Usage: probe <target> <scratch directory>, with one case in hexadecimal on each line of stdin.
// Everything in this directory has to stay within what scriptc compiles.
import { CniError } from "../../../src/cni/errors.ts";
import { sha512Hex } from "../../../src/sys/sha512.ts";
import { DamagedPage } from "../../../src/ipam/index/hash-file.ts";
import { JsonSyntaxError } from "../../../src/json/parse.ts";
import { messageOf, SystemError } from "../../../src/sys/errno.ts";
import { readStdin, writeStdout } from "../../../src/sys/process.ts";
import { commandLine, decodeText } from "../../../src/sys/outside-text.ts";
import { runAllocatorScript } from "./allocator.ts";
import { readIndex, readStateFile } from "./files.ts";
import { readDatagram } from "./netlink.ts";
import { readHostPortRecord, readIptablesLine, readNftRule, readOldElement } from "./rules.ts";
import { readAddress, readConfig, readJson, readSubnetEnv } from "./text.ts";

function read(target: string, input: Buffer, scratch: string): string {
  if (target === "json") return readJson(input);
  if (target === "config") return readConfig(input);
  if (target === "subnet.env") return readSubnetEnv(decodeText(input));
  if (target === "address") return readAddress(decodeText(input));
  if (target === "netlink") return readDatagram(input);
  if (target === "nftables rule") return readNftRule(input);
  if (target === "iptables line") return readIptablesLine(decodeText(input));
  if (target === "host-port record") return readHostPortRecord(input);
  if (target === "element of 0.2.0") return readOldElement(input);
  if (target === "index") return readIndex(input, scratch);
  if (target === "state file") return readStateFile(input, scratch);
  if (target === "allocator") return runAllocatorScript(input, scratch).join("\n");
  if (target === "sha512") return sha512Hex(decodeText(input));
  throw new Error(`no target ${target}`);
}

function outcome(target: string, input: Buffer, scratch: string): string {
  try {
    return `ok ${read(target, input, scratch)}`;
  } catch (error) {
    if (error instanceof CniError) return `refused ${error.cniCode} ${error.message}; ${error.details}`;
    if (error instanceof JsonSyntaxError) return `refused ${error.message}`;
    if (error instanceof SystemError) return `refused ${error.message}`;
    if (error instanceof DamagedPage) return `refused ${error.message}`;
    return `threw ${messageOf(error)}`;
  }
}

const args = commandLine();
const lines = decodeText(readStdin(1 << 28, 600000)).split("\n");
lines.forEach((line, number) => {
  const scratch = `${args[2] ?? ""}/${args[1] === "allocator" ? number : 0}`;
  // Printed at once, so that a crash shows which case it was.
  writeStdout(`${JSON.stringify(outcome(args[1] ?? "", Buffer.from(line, "hex"), scratch))}\n`);
});
