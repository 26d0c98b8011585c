// Runs a command on one of Debian's kernels under qemu. The guest has no network, and sees the machine's files read-only.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { toolHome, toolPath } from "../tools/paths.ts";
import type { Guest } from "./guests.ts";
import { buildInitramfs, MACHINE_TAG, STATUS_FILE, STATUS_TAG } from "./initramfs.ts";

const TIMEOUT_MS = 4 * 60 * 60 * 1000;

/** Returns the exit status of the shell script `command`, whose output appears on ours. */
export function runInGuest(guest: Guest, command: string): number {
  const kernel = toolHome(guest.kernel.name);
  const [release = ""] = readdirSync(join(kernel, "lib/modules"));
  const dir = mkdtempSync(join(tmpdir(), "flannelette-vm-"));
  const statusFile = join(dir, STATUS_FILE);
  try {
    const qemu = spawnSync(
      toolPath(guest.qemu.programs[0] ?? ""),
      [
        ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"],
        guest.qemuOptions,
        // Software emulation works anywhere, also inside another virtual machine.
        ["-accel", "tcg", "-smp", String(Math.min(availableParallelism(), 4)), "-m", "3G"],
        ["-kernel", join(kernel, "boot", `vmlinuz-${release}`)],
        ["-initrd", buildInitramfs(dir, guest, join(kernel, "lib/modules", release), command)],
        ["-append", `console=${guest.console} loglevel=3 panic=-1 mitigations=off`],
        ["-virtfs", `local,path=/,mount_tag=${MACHINE_TAG},security_model=none,readonly=on,multidevs=remap`],
        ["-virtfs", `local,path=${dir},mount_tag=${STATUS_TAG},security_model=none`],
        ["-serial", "stdio"],
      ].flat(),
      { stdio: ["ignore", "inherit", "inherit"], timeout: TIMEOUT_MS },
    );
    if (qemu.status !== 0) throw new Error(`qemu failed: ${qemu.error?.message ?? qemu.signal ?? qemu.status}`);
    const status = existsSync(statusFile) ? readFileSync(statusFile, "utf8").trim() : "";
    if (status === "") throw new Error("the guest stopped before its command had finished");
    return Number(status);
  } finally {
    rmSync(dir, { recursive: true });
  }
}
