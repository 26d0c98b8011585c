// The guest's first file system: busybox, the modules that reach the machine's files, and a script that runs one command.
import { copyFileSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { CHECKOUT } from "../lib/paths.ts";
import { toolPath } from "../tools/index.ts";
import { shellQuote } from "../tools/launcher.ts";
import { run } from "../tools/run.ts";
import type { Guest } from "./guests.ts";

const BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/** The names under which qemu offers the machine's root directory, and the one directory that the guest may write to. */
export const MACHINE_TAG = "machine";
export const STATUS_TAG = "status";

/** The file in that directory that gets the command's exit status. */
export const STATUS_FILE = "status";

// A root of another architecture gets the checkout too, with that architecture's builds and none of this machine's tools.
const FOREIGN_CHECKOUT = `checkout=${shellQuote(CHECKOUT)}
mkdir -p /memory/checkout/.cache/tools /memory/checkout-work "/guest$checkout"
mount -t overlay -o "lowerdir=/lower$checkout,upperdir=/memory/checkout,workdir=/memory/checkout-work" overlay "/guest$checkout"
mount -t tmpfs tmpfs "/guest$checkout/.cache/tools"
ln -s /usr/lib/cni "/guest$checkout/.cache/tools/cni"
mount -o bind "/guest$checkout/dist/arm64" "/guest$checkout/dist"`;

// The guest's root is a directory of the machine's, with its writes kept in memory. It has to be a real root and not a chroot, in
// which no user namespace can be made.
function initScript({ root }: Guest, modules: string): string {
  return `#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
modprobe -a ${BOOT_MODULES.join(" ")}
mkdir /lower /memory /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 ${MACHINE_TAG} /lower
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/lower${shellQuote(root)},upperdir=/memory/upper,workdir=/memory/work overlay /guest
${root === "/" ? "" : FOREIGN_CHECKOUT}
mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t devtmpfs devtmpfs /guest/dev
mount -t tmpfs tmpfs /guest/run
ln -s /proc/self/fd /guest/dev/fd
ln -s fd/0 /guest/dev/stdin; ln -s fd/1 /guest/dev/stdout; ln -s fd/2 /guest/dev/stderr
mkdir -p /guest/dev/shm /guest/.boot/out /guest/lib/modules/${basename(modules)}
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 ${STATUS_TAG} /guest/.boot/out
mount -o bind '/lower${modules}' /guest/lib/modules/${basename(modules)}
cp /bin/busybox /command /guest/.boot
ln -s busybox /guest/.boot/modprobe
echo /.boot/modprobe >/guest/proc/sys/kernel/modprobe
exec switch_root /guest /bin/sh -c 'sh /.boot/command; echo $? >/.boot/out/${STATUS_FILE}; /.boot/busybox poweroff -f'
`;
}

/** The files of the boot modules and of all that they depend on, relative to `modules`. */
function bootModuleFiles(modules: string): string[] {
  return readFileSync(join(modules, "modules.dep"), "utf8")
    .split("\n")
    .map((line) => line.split(/:? /).map((file) => file.replace(/:$/, "")))
    .filter(([file = ""]) => BOOT_MODULES.includes(basename(file, ".ko")))
    .flat();
}

/** Builds the archive in `dir` and returns its path. */
export function buildInitramfs(dir: string, guest: Guest, modules: string, command: string): string {
  const root = join(dir, "initramfs");
  const copy = (from: string, to: string): void => {
    mkdirSync(dirname(join(root, to)), { recursive: true });
    copyFileSync(from, join(root, to));
  };
  copy(guest.root === "/" ? realpathSync(toolPath("busybox")) : join(guest.root, "bin/busybox"), "bin/busybox");
  for (const file of ["modules.dep", ...bootModuleFiles(modules)]) {
    copy(join(modules, file), join("lib/modules", basename(modules), file));
  }
  writeFileSync(join(root, "init"), initScript(guest, modules), { mode: 0o755 });
  writeFileSync(join(root, "command"), command);
  run("sh", ["-c", "busybox find . | busybox cpio -o -H newc >../initramfs.cpio"], { cwd: root });
  return join(dir, "initramfs.cpio");
}
