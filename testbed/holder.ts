// The process that keeps a throwaway node's namespaces alive. It ends when its stdin closes, so the node goes away
// with whoever made it, even after a SIGKILL.
import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT, findProgram, TOOLS_PATH } from "../scripts/lib/paths.ts";

export interface Isolation {
  /** Also make a PID namespace, as when the runtime itself lives in a container. */
  readonly pidNamespace?: boolean;
  /** A name of its own, which comes with UTS and IPC namespaces. */
  readonly hostname?: string;
  /** `false` keeps the caller's real privileges, which takes root. */
  readonly userNamespace?: boolean;
  /** The uid and gid that own the node and run everything in it. Changing to it takes root. */
  readonly user?: number | undefined;
  /** The pid of another node, whose user namespace this one joins, so that a link can lead from one to the other. */
  readonly beside?: number;
}

export interface Holder {
  readonly process: ChildProcessWithoutNullStreams;
  readonly isolation: Isolation;
  /** Commands started in the background, which end with the node. */
  readonly children: Set<ChildProcessWithoutNullStreams>;
}

/** The directories that belong to the node alone. Everything else is the machine's. */
export const PRIVATE_DIRECTORIES = ["/run", "/var/lib", "/opt", "/etc/cni"];

// The working directory still leads to the checkout when a mount has covered its path.
const UNCOVER_CHECKOUT = `
  [ -e "$CHECKOUT/package.json" ] || for entry in dist .cache node_modules scripts bench testbed test conf-examples; do
    [ -d "$entry" ] || continue
    mkdir -p "$CHECKOUT/$entry"
    mount -n --no-canonicalize --rbind "$entry" "$CHECKOUT/$entry"
  done`;

// /etc/cni may not exist and must not be created on the machine, so /etc becomes a tmpfs of links to a read-only
// view of the real one. The links beside /run/.machine/etc serve relative symlinks such as os-release.
const FURNISH_NODE = `
  for directory in /run /var/lib /opt; do mount -n -t tmpfs -o mode=755 tmpfs $directory; done
  ${UNCOVER_CHECKOUT}
  mount -n -t sysfs sysfs /sys
  mkdir -p /run/.machine/etc /run/netns /opt/cni/bin
  ln -s /usr /lib /proc /run /var /run/.machine
  mount -n --rbind /etc /run/.machine/etc
  mount -n -o remount,bind,ro /run/.machine/etc
  mount -n -t tmpfs -o mode=755 tmpfs /etc
  set --
  for entry in /run/.machine/etc/*; do [ "$entry" = /run/.machine/etc/cni ] || set -- "$@" "$entry"; done
  ln -s "$@" /etc
  mkdir -p /etc/cni/net.d
  ip link set lo up
  echo ready
  exec cat`;

/** The outermost directory on the way to the checkout that other users may not enter. */
function closedAncestor(): string | undefined {
  let path = "/";
  for (const name of CHECKOUT.split("/")) {
    path = join(path, name);
    if ((statSync(path).mode & 0o001) === 0) return path;
  }
  return undefined;
}

/** A command prefix that gives up root, after opening a way to the checkout in a mount namespace of its own. */
function becomeUser(user: number): string[] {
  const drop = ["setpriv", `--reuid=${user}`, `--regid=${user}`, "--clear-groups"];
  const closed = closedAncestor();
  if (closed === undefined) return drop;
  const script = `mount -n -t tmpfs -o mode=755 tmpfs "$0"; ${UNCOVER_CHECKOUT}; exec "$@"`;
  return ["unshare", "--mount", "sh", "-ec", script, closed, ...drop];
}

export function holdNamespaces(isolation: Isolation): Promise<Holder> {
  const { beside, hostname } = isolation;
  const [program = "", ...args] = [
    ...(isolation.user === undefined ? [] : becomeUser(isolation.user)),
    ...(beside === undefined ? [] : ["nsenter", `--user=/proc/${beside}/ns/user`, "--preserve-credentials"]),
    ...["unshare", "--net", "--mount"],
    ...(isolation.userNamespace === false || beside !== undefined ? [] : ["--map-root-user"]),
    ...(isolation.pidNamespace ? ["--pid", "--fork", "--kill-child", "--mount-proc"] : []),
    ...(hostname === undefined ? [] : ["--uts", "--ipc", "sh", "-ec", 'hostname "$0"; exec "$@"', hostname]),
    ...["sh", "-ec", FURNISH_NODE],
  ];
  const child = spawn(findProgram(program), args, { cwd: CHECKOUT, env: { PATH: TOOLS_PATH, CHECKOUT } });
  return new Promise((resolve, reject) => {
    let complaint = "";
    child.stderr.on("data", (text: Buffer) => (complaint += text.toString()));
    child.stdout.once("data", () => resolve({ process: child, isolation, children: new Set() }));
    child.once("error", reject);
    child.once("close", () =>
      reject(new Error(`cannot make a throwaway node (are user namespaces allowed here?): ${complaint.trim()}`)),
    );
  });
}
