// iptables-legacy raises no events. But the kernel tells each table's size and number of rules in one system call, with no
// lock and no program, so this asks for those often. A change that keeps both is left to the routine sync.
import { libc } from "#libc";
import { FAMILIES, type Family } from "../../ip/address.ts";
import { addressFamily } from "../../netlink/route/address.ts";
import { hasLegacyTable } from "../../rules/writer/programs.ts";
import { O_CLOEXEC } from "../../sys/descriptor.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";

declare function cGetsockopt(fd: number, level: number, option: number, value: Uint8Array, size: Uint8Array): number;

// sys/socket.h, netinet/in.h and linux/netfilter_ipv4/ip_tables.h
const SOCK_RAW = 3;
const IPPROTO_RAW = 255;
const IPPROTO_IP = 0;
const IPPROTO_IPV6 = 41;
const IPT_SO_GET_INFO = 64;
const IPT_GETINFO_SIZE = 84;

const TABLE_NAMES: readonly string[] = ["filter", "nat", "mangle"];
const INTERVAL_MS = 400;

class WatchedTable {
  readonly family: Family;
  readonly name: string;
  readonly fd: number;
  info: Buffer;

  constructor(family: Family, name: string, fd: number) {
    this.family = family;
    this.name = name;
    this.fd = fd;
    this.info = this.read();
  }

  /** Returns a struct ipt_getinfo, which holds only the name if the kernel refuses. */
  read(): Buffer {
    const info = Buffer.alloc(IPT_GETINFO_SIZE);
    info.write(this.name, 0);
    cGetsockopt(
      this.fd,
      this.family === 4 ? IPPROTO_IP : IPPROTO_IPV6,
      IPT_SO_GET_INFO,
      info,
      Buffer.from([IPT_GETINFO_SIZE, 0, 0, 0]),
    );
    return info;
  }
}

export class LegacyWatch {
  readonly #tables: WatchedTable[] = [];
  readonly #timer: Timer;
  readonly #onChange: () => void;

  constructor(loop: EventLoop, onChange: () => void) {
    this.#timer = new Timer(loop, () => this.#poll());
    this.#onChange = onChange;
  }

  /** Watches the tables that exist by now, and returns whether any is new. Asking for another would make it. */
  findTables(): boolean {
    const before = this.#tables.length;
    for (const family of FAMILIES) {
      for (const name of TABLE_NAMES) {
        if (this.#tables.some((table) => table.family === family && table.name === name)) continue;
        const fd = hasLegacyTable(family, name)
          ? libc.socket(addressFamily(family), SOCK_RAW | O_CLOEXEC, IPPROTO_RAW)
          : -1;
        if (fd >= 0) this.#tables.push(new WatchedTable(family, name, fd));
      }
    }
    if (this.#tables.length > 0 && !this.#timer.isRunning()) this.#timer.start(INTERVAL_MS);
    return this.#tables.length > before;
  }

  #poll(): void {
    let hasChanged = false;
    for (const table of this.#tables) {
      const info = table.read();
      if (!info.equals(table.info)) hasChanged = true;
      table.info = info;
    }
    this.#timer.start(INTERVAL_MS);
    if (hasChanged) this.#onChange();
  }
}
