// Nothing here ever ends by itself, so a call that comes back has kept its bound.
import { describe, expect } from "vitest";
import { BINARY, bridgeConfig, CHECKOUT, expectError, LEASES, openNode, test, waitUntil } from "../support/index.ts";

describe.concurrent.for([
  { build: "release", binary: BINARY },
  { build: "node", binary: `${CHECKOUT}/dist/flannel-node` },
])("$build build", ({ binary }) => {
  test("gives up, once, on an iptables whose child keeps its output open", async () => {
    // The PID namespace ends whatever the script leaves behind.
    using node = await openNode({ binary, pidNamespace: true });
    const script = "#!/bin/sh\n/bin/sleep 1000 &\necho $! >>/run/sleepers\nwait\n";
    node.useFirewall("iptables-legacy");
    node.sh("iptables-legacy -t nat -N KUBE-SERVICES");
    for (const verb of ["save", "restore"]) node.write(`/run/alternatives/iptables-legacy-${verb}`, script, 0o755);
    const config = bridgeConfig({ ipMasq: true, ipMasqBackend: "iptables" });
    const { error } = await node.cniAsync("ADD", node.pod(), config);
    expectError(error!, 5, "timed out after 30 s");
    const sleepers = node.read("/run/sleepers").trim().split("\n");
    expect(sleepers).toHaveLength(1);
    // A zombie has no command line.
    expect(node.run(["cat", `/proc/${sleepers[0]}/cmdline`]).stdout).toBe("");
  });

  test("gives up on a lock, even if it stalls each time that it is about to wait", async () => {
    using node = await openNode({ binary });
    const lock = `${LEASES}/net/lock`;
    node.write(lock, "");
    node.start(["flock", "--no-fork", lock, "sh", "-c", "touch /run/held; exec sleep 1000"]);
    waitUntil("the lock is held", () => node.exists("/run/held"));
    const wrapper = ["strace", "-o", "/dev/null", "-e", "trace=flock", "-e", "inject=flock:delay_enter=1200ms"];
    const { error } = await node.cniAsync("ADD", node.pod(), bridgeConfig(), { wrapper });
    expectError(error!, 11, "timed out after 10 s");
  });
});
