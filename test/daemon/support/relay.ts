// Runs in the switch's namespace, and joins TCP there to Unix sockets, which the test's own process can reach from
// outside. Each line on stdin asks for one relay, and each line on stdout confirms one.
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { from, to } = JSON.parse(line);
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    const far = connect({ ...to, allowHalfOpen: true, noDelay: true });
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
    // A Unix socket that has been closed altogether, and not only for writing, must take its partner along.
    far.on("close", () => near.destroySoon());
    near.on("close", () => far.destroySoon());
  });
  await new Promise<void>((resolve) => server.listen(from, resolve));
  console.log("ready");
}
process.exit(0);
