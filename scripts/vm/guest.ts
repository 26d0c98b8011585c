// Runs a command on Debian's own kernel under qemu. The guest has no network, and sees the machine's files read-only.
import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { debianKernel, qemuSystem } from "../tools/catalogue.ts";
import { toolHome, toolPath } from "../tools/paths.ts";
import { buildInitramfs, MOUNT_TAG } from "./initramfs.ts";

const TIMEOUT_MS = 4 * 60 * 60 * 1000;

/** Returns the exit status of the shell script `command`, whose output appears on ours. */
export function runInGuest(command: string): number {
  const kernel = toolHome(debianKernel.name);
  const [release = ""] = readdirSync(join(kernel, "lib/modules"));
  const firmware = join(toolHome(qemuSystem.name), "usr/share");
  const dir = mkdtempSync(join(tmpdir(), "flannelette-vm-"));
  const statusFile = join(dir, "status");
  try {
    const qemu = spawnSync(
      toolPath("qemu-system-x86_64"),
      [
        ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"],
        ["-L", join(firmware, "qemu"), "-L", join(firmware, "seabios")],
        // Software emulation works anywhere, also inside another virtual machine.
        ["-accel", "tcg", "-cpu", "Nehalem", "-smp", String(Math.min(availableParallelism(), 4)), "-m", "3G"],
        ["-kernel", join(kernel, "boot", `vmlinuz-${release}`)],
        ["-initrd", buildInitramfs(dir, join(kernel, "lib/modules", release), command)],
        ["-append", "console=ttyS0 loglevel=3 panic=-1 mitigations=off"],
        ["-virtfs", `local,path=/,mount_tag=${MOUNT_TAG},security_model=none,readonly=on,multidevs=remap`],
        ["-serial", "stdio", "-serial", `file:${statusFile}`],
      ].flat(),
      { stdio: ["ignore", "inherit", "inherit"], timeout: TIMEOUT_MS },
    );
    if (qemu.status !== 0) throw new Error(`qemu failed: ${qemu.error?.message ?? qemu.signal ?? qemu.status}`);
    const status = readFileSync(statusFile, "utf8").trim();
    if (status === "") throw new Error("the guest stopped before its command had finished");
    return Number(status);
  } finally {
    rmSync(dir, { recursive: true });
  }
}
