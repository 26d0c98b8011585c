import { expect } from "vitest";
import { bridgeConfig, test } from "../support/index.ts";

// socket goes through libc, and mkdir through node:fs.
test.for([
  ["socket", "ECONNREFUSED", "connection refused"],
  ["socket", "EKEYREVOKED", "key has been revoked"],
  ["socket", "524", "errno 524"],
  ["mkdir", "ESTALE", "stale file handle"],
  ["mkdir", "EIO", "input/output error"],
])("%s failing with %s is reported as %s", ([call, errno, text], { node, pod }) => {
  const wrapper = ["strace", "-o", "/dev/null", "-e", `inject=${call}:error=${errno}`];
  expect(node.fails("ADD", pod, bridgeConfig(), { wrapper }).text).toContain(text);
});

test("a directory that cannot be read to its end is not taken for a shorter one", ({ node, pod }) => {
  const wrapper = ["strace", "-o", "/dev/null", "-e", "inject=getdents64:error=EIO"];
  expect(node.fails("ADD", pod, bridgeConfig(), { wrapper }).text).toMatch(/list .*input\/output error/);
});
