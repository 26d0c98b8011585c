// A node that exists only in namespaces: its own interfaces, firewall, sysctls and CNI directories.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { holdNamespaces, PRIVATE_DIRECTORIES, type Holder, type Isolation } from "./holder.ts";
import { Namespace } from "./namespace.ts";

export class Pod extends Namespace {
  readonly name: string;
  /** CNI_CONTAINERID */
  readonly id: string;
  /** CNI_NETNS */
  readonly netns: string;

  constructor(holder: Holder, name: string, id: string) {
    const netns = `/run/netns/${name}`;
    super(holder, netns);
    this.name = name;
    this.id = id;
    this.netns = netns;
  }
}

export class ThrowawayNode extends Namespace {
  #podsMade = 0;

  /** The process that holds the node's namespaces. */
  get pid(): number {
    return this.holder.process.pid ?? 0;
  }

  /** Makes an empty network namespace. The default id has the 64 hex digits that runtimes use. */
  pod(name = `pod${++this.#podsMade}`, id = containerId(name)): Pod {
    this.ip(`netns add ${name}`);
    return this.existingPod(name, id);
  }

  /** A namespace that is in /run/netns already, such as a runtime's. */
  existingPod(name: string, id: string): Pod {
    return new Pod(this.holder, name, id);
  }

  pods(count: number): Pod[] {
    const names = Array.from({ length: count }, () => `pod${++this.#podsMade}`);
    this.ip(...names.map((name) => `netns add ${name}`));
    return names.map((name) => new Pod(this.holder, name, containerId(name)));
  }

  /** Where this process finds a file of the node. Beware that absolute symlinks lead back out to the machine. */
  path(file: string): string {
    return `/proc/${this.pid}/root${file.replace(/^\/var\/run(?=\/|$)/, "/run")}`;
  }

  exists(file: string): boolean {
    return existsSync(this.path(file));
  }

  read(file: string): string {
    return readFileSync(this.path(file), "utf8");
  }

  /** The sorted names in a directory; none if it is missing. */
  list(directory: string): string[] {
    return this.exists(directory) ? readdirSync(this.path(directory)).sort() : [];
  }

  /** Writes from inside the node, so that the file belongs to the node's user. Missing directories are made. */
  write(file: string, content: string | Uint8Array, mode = 0o644): void {
    const script = 'mkdir -p "${1%/*}"; cat >"$1"; chmod "$2" "$1"';
    this.must(["sh", "-ec", script, "sh", ownFile(file), mode.toString(8)], { input: content });
  }

  remove(...files: string[]): void {
    this.must(["rm", "-rf", "--", ...files.map(ownFile)]);
  }

  close(): void {
    for (const child of this.holder.children) child.kill("SIGKILL");
    this.holder.process.stdin.destroy();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

export async function startNode(isolation: Isolation = {}): Promise<ThrowawayNode> {
  return new ThrowawayNode(await holdNamespaces(isolation));
}

function containerId(name: string): string {
  return createHash("sha256").update(name).digest("hex");
}

function ownFile(file: string): string {
  const path = posix.normalize(file);
  if (PRIVATE_DIRECTORIES.some((directory) => path.startsWith(`${directory}/`))) return path;
  throw new Error(`${file} belongs to the machine; a node's own files are under ${PRIVATE_DIRECTORIES.join(", ")}`);
}
