// A program that stays inside the node, and makes, reads and drops pods' namespaces without starting a process.
// Each line of stdin is a JSON list of a request's name and its argument. Each line of stdout is an answer.
import { dlopen } from "node:ffi";
import { closeSync, openSync, readFileSync, unlinkSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { SocketAddress } from "node:net";

const CLONE_NEWNET = 0x40000000;
const MS_BIND = 4096n;
const MNT_DETACH = 2;

const { functions: libc } = dlopen(null, {
  unshare: { arguments: ["i32"], return: "i32" },
  setns: { arguments: ["i32", "i32"], return: "i32" },
  mount: { arguments: ["string", "string", "string", "u64", "u64"], return: "i32" },
  umount2: { arguments: ["string", "i32"], return: "i32" },
});

function call(name: keyof typeof libc, ...args: unknown[]) {
  if (libc[name](...args) !== 0) throw new Error(`${name}(${args.join(", ")}) failed`);
}

const OWN_NAMESPACE = "/proc/thread-self/ns/net";
const home = openSync(OWN_NAMESPACE, "r");

function make(path: string) {
  writeFileSync(path, "");
  call("unshare", CLONE_NEWNET);
  call("mount", OWN_NAMESPACE, path, "none", MS_BIND, 0n);
  call("setns", home, CLONE_NEWNET);
}

function drop(path: string) {
  call("umount2", path, MNT_DETACH);
  unlinkSync(path);
}

function matches(file: string, pattern: RegExp) {
  return [...readFileSync(`/proc/thread-self/net/${file}`, "latin1").matchAll(pattern)].map((match) => match[1]);
}

/** The global addresses, IPv4 first, or undefined if there is no eth0. */
function addresses(path: string) {
  const namespace = openSync(path, "r");
  call("setns", namespace, CLONE_NEWNET);
  closeSync(namespace);
  const hasEth0 = matches("dev", /(eth0):/g).length > 0;
  const ipv4 = matches("fib_trie", /-- (?!127\.)(\S+)\n\s+\/32 host LOCAL/g);
  const ipv6 = matches("if_inet6", /^(\w{32}) \w+ \w+ 00 /gm).map(
    (digits) => new SocketAddress({ family: "ipv6", address: digits.match(/.{4}/g)!.join(":") }).address,
  );
  call("setns", home, CLONE_NEWNET);
  return hasEth0 ? [...new Set(ipv4), ...ipv6] : undefined;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [request, path] = JSON.parse(line);
  console.log(JSON.stringify({ answer: { make, drop, addresses }[request](path) }));
}
