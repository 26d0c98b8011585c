// The daemon as a process: its probes, signals, children and files.
import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import {
  DAEMON,
  eventually,
  fileStore,
  HEALTH_PORT,
  SANITIZED_DAEMON,
  startFlanneld,
  useLan,
} from "./support/index.ts";

const lan = useLan();

/** Has strace tamper with the system call that only a sync's child makes. The daemon stays the test's own child. */
const tamperingWithSyncs = (how: string) => ({
  wrapper: ["strace", "-D", "-f", "-qq", "-o/dev/null", "--trace=getppid", `--inject=getppid:${how}`],
});

test("the probes answer in upstream's words, in both families", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node, ""));
  await daemon.unready();
  expect(await daemon.get("/readyz")).toEqual({ status: 503, body: "flanneld is not ready yet" });
  fileStore(node);
  await daemon.ready();
  expect(await daemon.get("/readyz?verbose")).toEqual({ status: 200, body: "flanneld is ready" });
  expect(await daemon.get("/healthz", node.addressV6)).toEqual({ status: 200, body: "flanneld is running" });
  expect((await daemon.get("/other")).status).toBe(404);
});

test("clients that send nothing, too much or nonsense cannot lock the kubelet out", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node));
  await daemon.ready();
  const path = await lan.wayTo(node.address, HEALTH_PORT);
  const send = (bytes: string) => text(connect(path).end(bytes, "latin1")).catch(() => "");
  expect(await send("\xff\xfe\n\n")).toMatch(/^HTTP\/1.1 400 /);
  expect(await send("POST /healthz HTTP/1.1\r\n\r\n")).toMatch(/^HTTP\/1.1 405 /);
  expect(await send("HEAD /healthz HTTP/1.0\r\n\r\n")).toMatch(/^HTTP\/1.1 200 [^]*\r\n\r\n$/);
  expect(await send(`GET /${"x".repeat(100_000)}`)).toBe("");

  const idle = Array.from({ length: 100 }, () =>
    connect(path)
      .on("error", () => {})
      .resume(),
  );
  await eventually(() => expect(idle.filter((socket) => socket.closed).length).toBeGreaterThanOrEqual(36));
  expect((await daemon.get("/healthz")).status).toBe(200);
  expect(daemon.descriptors()).toBeLessThan(75);
  for (const socket of idle) socket.destroy();
});

test.for([
  ["SIGTERM", 0],
  ["SIGINT", 0],
  ["SIGHUP", "SIGHUP"],
] as const)("%s ends it with %s, and subnet.env stays", async ([signal, outcome]) => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node));
  await daemon.ready();
  expect(await daemon.stop(signal)).toBe(outcome);
  expect(node.list("/run/flannel")).toEqual(["subnet.env"]);
});

test("as a container's first process, with nothing but its own file, it runs and stops", async ({ skip }) => {
  skip(DAEMON === SANITIZED_DAEMON, "the sanitized build needs shared libraries");
  const node = await lan.addNode();
  const store = fileStore(node);
  node.sh('mkdir -p /var/lib/root/run; cp "$1" /var/lib/root/flanneld; mount --rbind /run /var/lib/root/run', DAEMON);
  // The shell drops the daemon's own path from the arguments, and runs the copy.
  const wrapper = [
    "sh",
    "-c",
    'shift; exec unshare --pid --fork --kill-child --root=/var/lib/root /flanneld "$@"',
    "sh",
  ];
  const daemon = startFlanneld(node, store, { wrapper, env: { NODE_NAME: node.name } });
  await daemon.ready();
  expect(daemon.log).toContain("bridge-nf-call-iptables is missing");
  process.kill(daemon.children()[0], "SIGTERM");
  expect(await daemon.ended).toBe(0);
});

test.for(["/run/notify.sock", "@notify"])("systemd is told at %s", async (socket) => {
  const node = await lan.addNode();
  const program = `use Socket; $| = 1; socket(S, AF_UNIX, SOCK_DGRAM, 0); bind(S, pack_sockaddr_un($ARGV[0] =~ s/^@/\\0/r))
    or die; print "bound"; recv(S, $message, 99, 0); print $message, -e "${SUBNET_FILE}" ? " after subnet.env" : ""`;
  const systemd = node.start(["perl", "-e", program, socket]);
  await once(systemd.stdout, "data");
  const message = text(systemd.stdout);
  startFlanneld(node, fileStore(node), { env: { NOTIFY_SOCKET: socket } });
  expect(await message).toBe("READY=1 after subnet.env");
});

test("subnet.env can be read by all whatever the umask, and is waited for if it cannot be written", async () => {
  const node = await lan.addNode();
  node.sh("mkdir /run/flannel; mount -t tmpfs -o ro tmpfs /run/flannel");
  const store = fileStore(node, `${node.name} ${node.address} ${node.subnet}\npi-1 172.31.0.1 10.244.101.0/24`);
  const daemon = startFlanneld(node, store, { wrapper: ["sh", "-c", 'umask 077; exec "$@"', "sh"] });
  await daemon.logs(`cannot write ${SUBNET_FILE}`, 3);
  await daemon.logs("sync starts, with 1 peers");
  await daemon.unready();
  node.sh("mount -o remount,rw /run/flannel");
  await daemon.ready();
  expect(statSync(node.path(SUBNET_FILE)).mode & 0o777).toBe(0o644);
  expect(daemon.lines(/warning: cannot write/)).toEqual([expect.stringContaining("read-only file system")]);
});

test("a sync that dies is retried, and the daemon stays alive but unready", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node), tamperingWithSyncs("signal=KILL"));
  await daemon.logs("the sync failed, and is retried: its process died", 3);
  await daemon.unready();
  expect(daemon.lines(/warning: the sync failed/)).toHaveLength(1);
  expect(node.exists(SUBNET_FILE)).toBe(false);
  expect(daemon.children().length).toBeLessThanOrEqual(2);

  const tracer = /TracerPid:\s+(\d+)/.exec(readFileSync(`/proc/${daemon.pid}/status`, "utf8"))![1];
  process.kill(Number(tracer), "SIGKILL");
  await daemon.ready();
  await eventually(() => expect(daemon.children()).toEqual([]));
});

test("a sync that hangs is killed at its deadline", async () => {
  const node = await lan.addNode();
  const launch = { ...tamperingWithSyncs("signal=STOP"), env: { FLANNELETTE_TIMEOUT_MS: "100" } };
  const daemon = startFlanneld(node, fileStore(node), launch);
  await daemon.logs("it did not end within 0.2 s", 3);
  await daemon.unready();
  expect(daemon.children().length).toBeLessThanOrEqual(2);
});

test("as install-conf it copies a file with its mode, by a rename", async () => {
  const node = await lan.addNode();
  const target = "/etc/cni/net.d/10-flannel.conflist";
  node.write("/run/cni-conf.json", '{"name":"cbr0"}', 0o664);
  node.write(target, "old");
  node.sh('ln "$1" /etc/cni/old; ln -s "$2" /run/install-conf; ln -s cni-conf.json /run/mounted.json', target, DAEMON);
  node.must(["/run/install-conf", "/run/mounted.json", target]);
  expect([node.read(target), node.read("/etc/cni/old")]).toEqual(['{"name":"cbr0"}', "old"]);
  expect(statSync(node.path(target)).mode & 0o777).toBe(0o664);

  expect(node.run(["/run/install-conf", "/run/none.json", target])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('error installing "/run/none.json"'),
  });
  expect(node.run(["/run/install-conf", target])).toMatchObject({
    status: 1,
    stderr: "usage: install-conf <src> <dest>\n",
  });
  expect(node.list("/etc/cni/net.d")).toEqual(["10-flannel.conflist"]);
  expect(node.read(target)).toBe('{"name":"cbr0"}');
});
